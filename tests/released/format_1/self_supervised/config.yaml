seed: 0
baseline: null
independent_start: fresh
evaluation:
  every: null
  batch_size: null
name: null
out: tests/released/format_1/self_supervised
data_dir: null
threads: 1
checkpoint_seconds: 0
trainer:
  accelerator: auto
  precision: 32-true
  logger: null
  callbacks: null
  log_every_n_steps: 50
method:
  cassle:
    _target_: cl_runner.regularizers.cassle.CaSSLe
    weight: 1.0
    hidden: 4
dataset:
  _name_: digits
  _target_: cl_runner.data.sources.builtin.digits
stream:
  _name_: split
  _target_: cl_runner.data.streams.SplitStream
  experiences: 2
  class_order: null
  classes: null
  scenario: class
  samples: 5
  test_samples: 20
  validation: 0.0
  outputs: all
  blend: 0.0
  seed: null
model:
  _name_: mlp
  _target_: cl_runner.models.mlp.mlp
  hidden:
  - 8
  activation: relu
  block: 2
  init: xavier
  dropout: 0.0
  input_dropout: 0.0
regime:
  _name_: sgd
  _target_: cl_runner.regime.Regime
  optimizer: sgd
  lr: 0.01
  momentum: 0.5
  weight_decay: 0.0
  batch_size: 10
  drop_last: null
  epochs: 2
  steps: null
  lr_decay: 1.0
  min_lr: 0.0
  batch_decay: 1.0
  min_batch_size: 1
  schedule: constant
  warmup: 0.0
  clip_norm: null
  clip_value: null
  reset_optimizer: experience
  patience: null
  first:
    _target_: cl_runner.regime.FirstExperience
    lr: null
    batch_size: null
    epochs: null
    steps: null
    weights: null
objective:
  _name_: byol
  _target_: cl_runner.objectives.two_views.BYOL
  momentum: 0.99
  hidden: 4
  embedding: 3
  views:
    _target_: cl_runner.objectives.self_supervised.Views
    smallest_crop: 0.3
    flip: true
    jitter: 0.4
    hue: 0.1
    grey: 0.2
  scoring:
    _target_: cl_runner.objectives.self_supervised.Scoring
    classifier: knn
    neighbours: 20
    samples: null
probe: {}
augment:
  _name_: none
  _target_: cl_runner.data.augment.Augmentation
  crop: 0
  flip: false
  jitter: 0.0
  hue: 0.0
  jitter_probability: 0.8
regularizer:
  cassle:
    _target_: cl_runner.regularizers.cassle.CaSSLe
    weight: 1.0
    hidden: 4

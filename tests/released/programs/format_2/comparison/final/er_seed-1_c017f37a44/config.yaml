seed: 1
baseline: null
independent_start: fresh
budget:
  examples: 8
evaluation:
  every: null
  batch_size: null
  matrix: null
  test: null
keep_models: null
name: er
out: comparison/final/er_seed-1_c017f37a44
data_dir: null
threads: 1
checkpoint_seconds: 60
trainer:
  accelerator: auto
  precision: 32-true
  logger: null
  callbacks: null
  log_every_n_steps: 50
method:
  er:
    _target_: cl_runner.regularizers.er.ER
    buffer: 8
    batch_size: 10
    sampling: class_balanced
dataset:
  _name_: digits
  _target_: cl_runner.data.sources.builtin.digits
stream:
  _name_: split
  _target_: cl_runner.data.streams.SplitStream
  experiences: 2
  class_order: null
  classes: 4
  shared_test: null
  scenario: class
  samples: 20
  test_samples: 20
  validation: 0.0
  outputs: all
  blend: 0.0
  seed: null
  first: null
  normalize: null
model:
  _name_: mlp
  _target_: cl_runner.models.mlp.mlp
  hidden:
  - 2
  activation: relu
  block: 2
  init: xavier
  dropout: 0.0
  input_dropout: 0.0
  head: null
  bias: null
  batch_norm: null
regime:
  _name_: sgd
  _target_: cl_runner.regime.Regime
  optimizer: sgd
  lr: 0.229
  momentum: null
  weight_decay: 0.0
  batch_size: 10
  drop_last: null
  epochs: 1
  steps: null
  lr_decay: 1.0
  min_lr: 0.0
  batch_decay: 1.0
  min_batch_size: 1
  schedule: constant
  milestones: null
  milestone_factor: null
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
    optimizer: null
    momentum: null
    weight_decay: null
    drop_last: null
    schedule: null
    milestones: null
    milestone_factor: null
    warmup: null
    clip_norm: null
    clip_value: null
    reset_optimizer: null
    patience: null
objective:
  _name_: classification
  _target_: cl_runner.objectives.classification.Classification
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
  er:
    _target_: cl_runner.regularizers.er.ER
    buffer: 8
    batch_size: 10
    sampling: class_balanced

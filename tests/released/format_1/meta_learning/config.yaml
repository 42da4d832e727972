seed: 0
baseline: null
independent_start: fresh
evaluation:
  every: null
  batch_size: null
name: null
out: tests/released/format_1/meta_learning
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
  mer:
    _target_: cl_runner.regularizers.mer.MER
    buffer: 200
    batch_size: 10
    sampling: class_balanced
    form: batched
    inner_batches: 2
    beta: 1.0
    gamma: 0.5
  agem:
    _target_: cl_runner.regularizers.agem.AGEM
    memory_per_experience: 256
    selection: random
    batch_size: 256
dataset:
  _name_: digits
  _target_: cl_runner.data.sources.builtin.digits
stream:
  _name_: permuted
  _target_: cl_runner.data.streams.PermutedStream
  experiences: 2
  permute_first: true
  scenario: domain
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
  - 4
  activation: relu
  block: 2
  init: xavier
  dropout: 0.0
  input_dropout: 0.0
regime:
  _name_: adam
  _target_: cl_runner.regime.Regime
  optimizer: adam
  lr: 0.001
  momentum: null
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
  mer:
    _target_: cl_runner.regularizers.mer.MER
    buffer: 200
    batch_size: 10
    sampling: class_balanced
    form: batched
    inner_batches: 2
    beta: 1.0
    gamma: 0.5
  agem:
    _target_: cl_runner.regularizers.agem.AGEM
    memory_per_experience: 256
    selection: random
    batch_size: 256

seed: 0
baseline: null
independent_start: fresh
evaluation:
  every: null
  batch_size: null
name: null
out: tests/released/format_1/consolidation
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
  dac:
    _target_: cl_runner.regularizers.dac.DAC
    steps: 2
    batch_size: 64
    lr: 0.001
    loss: mse
    temperature: 8.0
    cross_entropy: 0.0
    latent: 0.0
    view: consistent
    expert_start: consolidated
    student: null
    inputs: current
    dataset: null
    image: null
    inversion_images: 512
    inversion_steps: 100
  l1:
    _target_: cl_runner.regularizers.norms.L1
    weight: 0.001
    toward: zero
  activation_sparsity:
    _target_: cl_runner.regularizers.sparsity.ActivationSparsity
    weight: 0.3
  gradient_sparsity:
    _target_: cl_runner.regularizers.sparsity.GradientSparsity
    keep: 0.05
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
  validation: 0.1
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
  dropout: 0.1
  input_dropout: 0.0
regime:
  _name_: sgd
  _target_: cl_runner.regime.Regime
  optimizer: sgd
  lr: 0.1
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
  patience: 3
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
probe:
  sparsity:
    _target_: cl_runner.probes.sparsity.SparsityProbe
    threshold: 0.001
    samples: 256
  interference:
    _target_: cl_runner.probes.interference.InterferenceProbe
    every: 20
    samples: 256
augment:
  _name_: none
  _target_: cl_runner.data.augment.Augmentation
  crop: 0
  flip: false
  jitter: 0.0
  hue: 0.0
  jitter_probability: 0.8
regularizer:
  dac:
    _target_: cl_runner.regularizers.dac.DAC
    steps: 2
    batch_size: 64
    lr: 0.001
    loss: mse
    temperature: 8.0
    cross_entropy: 0.0
    latent: 0.0
    view: consistent
    expert_start: consolidated
    student: null
    inputs: current
    dataset: null
    image: null
    inversion_images: 512
    inversion_steps: 100
  l1:
    _target_: cl_runner.regularizers.norms.L1
    weight: 0.001
    toward: zero
  activation_sparsity:
    _target_: cl_runner.regularizers.sparsity.ActivationSparsity
    weight: 0.3
  gradient_sparsity:
    _target_: cl_runner.regularizers.sparsity.GradientSparsity
    keep: 0.05

seed: 0
baseline: null
independent_start: fresh
evaluation:
  every: null
  batch_size: null
name: null
out: tests/released/format_1/priors_and_replay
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
  l2:
    _target_: cl_runner.regularizers.norms.L2
    weight: 0.001
    toward: previous
  ewc:
    _target_: cl_runner.regularizers.ewc.EWC
    weight: 10.0
    mode: separate
    decay: 1.0
    estimator: expected
    samples: 1000
  si:
    _target_: cl_runner.regularizers.si.SI
    weight: 1.0
    damping: 0.1
    estimator: task
  mas:
    _target_: cl_runner.regularizers.mas.MAS
    weight: 0.1
    samples: 1000
  lwf:
    _target_: cl_runner.regularizers.lwf.LwF
    weight: 1.0
    loss: kl
    temperature: 2.0
    scaled: false
    balanced: false
    padded: false
    per_unit: false
    units: null
    warmup_epochs: 0
    inputs: current
    dataset: null
    image: null
    inversion_images: 512
    inversion_steps: 100
  er:
    _target_: cl_runner.regularizers.er.ER
    buffer: 200
    batch_size: 10
    sampling: class_balanced
  der:
    _target_: cl_runner.regularizers.der.DER
    buffer: 200
    batch_size: 32
    sampling: class_balanced
    alpha: 0.5
  derpp:
    _target_: cl_runner.regularizers.der.DERPlusPlus
    buffer: 200
    batch_size: 32
    sampling: class_balanced
    alpha: 0.2
    beta: 1.0
  gem:
    _target_: cl_runner.regularizers.gem.GEM
    memory_per_experience: 256
    selection: ring
    batch_size: null
    margin: 0.5
    epsilon: null
    solver: nnls
  interference:
    _target_: cl_runner.regularizers.interference.Interference
    weight: 0.3
    buffer: 200
    batch_size: 32
    sampling: class_balanced
  lamaml:
    _target_: cl_runner.regularizers.lamaml.LaMAML
    buffer: 200
    batch_size: 10
    sampling: class_balanced
    initial_rate: 0.15
    rate_lr: 0.3
    glances: 1
    inner_batch_size: 5
    clip_norm: 2.0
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
  - 4
  activation: relu
  block: 2
  init: xavier
  dropout: 0.0
  input_dropout: 0.0
regime:
  _name_: adaptive
  _target_: cl_runner.regime.Regime
  optimizer: sgd
  lr: 0.1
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
  adaptive:
    _target_: cl_runner.drift.AdaptiveRate
    by: loss
    thresholds:
    - 0.1
    - 0.25
    factors:
    - 0.25
    - 0.5
    - 1.0
    on_drift: 0.5
    window: 7
    plateau: 40
    sigmas: 2.0
    ratio: 1.3
    rise: 0.3
objective:
  _name_: classification
  _target_: cl_runner.objectives.classification.Classification
probe:
  hessian:
    _target_: cl_runner.probes.hessian.HessianProbe
    eigenvalues: 1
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
  l2:
    _target_: cl_runner.regularizers.norms.L2
    weight: 0.001
    toward: previous
  ewc:
    _target_: cl_runner.regularizers.ewc.EWC
    weight: 10.0
    mode: separate
    decay: 1.0
    estimator: expected
    samples: 1000
  si:
    _target_: cl_runner.regularizers.si.SI
    weight: 1.0
    damping: 0.1
    estimator: task
  mas:
    _target_: cl_runner.regularizers.mas.MAS
    weight: 0.1
    samples: 1000
  lwf:
    _target_: cl_runner.regularizers.lwf.LwF
    weight: 1.0
    loss: kl
    temperature: 2.0
    scaled: false
    balanced: false
    padded: false
    per_unit: false
    units: null
    warmup_epochs: 0
    inputs: current
    dataset: null
    image: null
    inversion_images: 512
    inversion_steps: 100
  er:
    _target_: cl_runner.regularizers.er.ER
    buffer: 200
    batch_size: 10
    sampling: class_balanced
  der:
    _target_: cl_runner.regularizers.der.DER
    buffer: 200
    batch_size: 32
    sampling: class_balanced
    alpha: 0.5
  derpp:
    _target_: cl_runner.regularizers.der.DERPlusPlus
    buffer: 200
    batch_size: 32
    sampling: class_balanced
    alpha: 0.2
    beta: 1.0
  gem:
    _target_: cl_runner.regularizers.gem.GEM
    memory_per_experience: 256
    selection: ring
    batch_size: null
    margin: 0.5
    epsilon: null
    solver: nnls
  interference:
    _target_: cl_runner.regularizers.interference.Interference
    weight: 0.3
    buffer: 200
    batch_size: 32
    sampling: class_balanced
  lamaml:
    _target_: cl_runner.regularizers.lamaml.LaMAML
    buffer: 200
    batch_size: 10
    sampling: class_balanced
    initial_rate: 0.15
    rate_lr: 0.3
    glances: 1
    inner_batch_size: 5
    clip_norm: 2.0

description: MER and La-MAML on GEM's rotations, with 200 memories in all
overrides: {experiment: gem_rotated}
rows:
  - {name: La-MAML, overrides: {regularizer: lamaml, method.lamaml.sampling: reservoir, model.init: kaiming}}
  - {name: MER, overrides: {regularizer: mer, method.mer.sampling: reservoir}}
  - {name: fine-tuning, overrides: {regularizer: none, regime.lr: 0.003}}

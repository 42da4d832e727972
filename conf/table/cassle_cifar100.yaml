# The authors train a linear probe alongside the encoder. Ours is fitted after each experience, on all labels too.
description: Fini et al. 2022, CaSSLe on CIFAR-100
duration: weeks on a GPU
overrides: {experiment: cassle_paper}
grid: {seed: [0, 1, 2]}
rows:
  - {name: none simclr, overrides: {regularizer: none, objective: simclr, regime.lr: 0.4}}
  - {name: cassle simclr, overrides: {regularizer: cassle, objective: simclr, regime.lr: 0.4}}
  - {name: none barlow, overrides: {regularizer: none, objective: barlow, regime.lr: 0.3}}
  - {name: cassle barlow, overrides: {regularizer: cassle, objective: barlow, regime.lr: 0.3}}
  - {name: none byol, overrides: {regularizer: none, objective: byol, regime.lr: 1.0}}
  - {name: cassle byol, overrides: {regularizer: cassle, objective: byol, regime.lr: 1.0}}
  - {name: none vicreg, overrides: {regularizer: none, objective: vicreg, regime.lr: 0.3}}
  - {name: cassle vicreg, overrides: {regularizer: cassle, objective: vicreg, regime.lr: 0.3}}

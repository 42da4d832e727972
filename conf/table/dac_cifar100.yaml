# The lecture gives neither the network nor the budget, so experiment=dac_paper is a guess. Its ImageNet row needs that
# data, and its animals, city and bridge photographs are not ours to ship: "photograph" stands in for the bridge.
description: Carta's lecture, DAC on CIFAR-100 by data source (network and budget guessed)
duration: days on a GPU
overrides: {experiment: dac_paper}
grid: {seed: [0, 1, 2]}
rows:
  - {name: dac current}
  - {name: dac photograph, overrides: {method.dac.inputs: image}}
  - {name: dac hubble, overrides: {method.dac.inputs: image, method.dac.image: hubble}}
  - {name: dac inversion, overrides: {method.dac.inputs: inversion}}
  - {name: dac noise, overrides: {method.dac.inputs: noise}}

description: The lecture's table of data sources for DAC, at the small scale
overrides: {experiment: dac_small}
grid: {seed: [0, 1, 2]}
rows:
  - {name: fine-tuning, overrides: {regularizer: none}}
  - {name: current data}
  - {name: photograph, overrides: {method.dac.inputs: image}}
  - {name: noise, overrides: {method.dac.inputs: noise}}
  - {name: another dataset, overrides: {method.dac.inputs: dataset, method.dac.dataset: mnist}}
  - {name: telescope image, overrides: {method.dac.inputs: image, method.dac.image: hubble}}
  - {name: DeepInversion, overrides: {method.dac.inputs: inversion}}

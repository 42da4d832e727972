description: After Beyer et al. 2022 - what the teacher sees, over a short and a long schedule
overrides: {experiment: function_matching_small}
grid:
  method.dac.steps: [150, 1500]
rows:
  - {name: fixed, overrides: {method.dac.view: fixed}}
  - {name: independent, overrides: {method.dac.view: independent}}
  - {name: consistent, overrides: {method.dac.view: consistent}}
  - {name: function matching, overrides: {method.dac.view: function_matching}}

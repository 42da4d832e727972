description: Lopez-Paz and Ranzato 2017, CIFAR-100 in 20 tasks
duration: hours on a GPU
overrides: {dataset: cifar100, stream.experiences: 20, stream.scenario: task, model: slim_resnet18}
grid: {seed: [0, 1, 2]}
rows:
  - {name: none task, overrides: {regime.lr: 1.0}}
  - {name: gem task, overrides: {regularizer: gem, regime.lr: 0.1}}

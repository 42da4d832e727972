description: The settings that cl-compare chose. Repeat its final runs with cl-runner study=THIS_FILE
overrides:
  budget.examples: 8
  model.hidden: [2]
  stream.classes: 4
  stream.experiences: 2
  stream.samples: 20
  stream.test_samples: 20
  threads: 1
grid:
  seed: [0, 1]
rows:
- name: none
  overrides: {regularizer: none, regime.lr: 0.271}
- name: er
  overrides: {regularizer: er, regime.lr: 0.229, method.er.batch_size: 10}

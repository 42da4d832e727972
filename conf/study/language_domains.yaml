description: For cl-compare, distilgpt2 on German and then on Python, with the files in ./corpora
overrides:
  experiment: language_model
  dataset.train: [corpora/text_german_train.jsonl.gz, corpora/text_python_train.jsonl.gz]
  dataset.test: [corpora/text_german_test.jsonl.gz, corpora/text_python_test.jsonl.gz]
  model.max_length: 64
  stream.test_samples: 4
  evaluation.matrix: last
  regime.batch_size: 2
  regime.steps: 40
  dataset.heldout: [corpora/text_shakespeare_test.jsonl.gz, corpora/text_math_test.jsonl.gz]
  dataset.heldout_samples: 4
  dataset.pretraining: corpora/text_speeches_train.jsonl.gz
  tune.trials: 3
  tune.extra_trials: 1
  tune.validation: 0.004
grid: {seed: [0, 1, 2]}
rows:
  - {name: fine-tuning}
  - {name: EWC, overrides: {regularizer: ewc, method.ewc.samples: 16}}
  - {name: LoRA, overrides: {model.lora: 8}}
  - {name: L2 on LoRA, overrides: {model.lora: 8, regularizer: l2}}
  - {name: EWC on LoRA, overrides: {model.lora: 8, regularizer: ewc, method.ewc.samples: 16}}
  - {name: LwF on LoRA, overrides: {model.lora: 8, regularizer: lwf}}
  - {name: merging on LoRA, overrides: {model.lora: 8, regularizer: merge}}
  - {name: O-LoRA, overrides: {model.lora: 8, regularizer: olora}}
  - {name: ER on LoRA, overrides: {model.lora: 8, regularizer: er}}

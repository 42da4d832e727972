description: For cl-compare, distilgpt2 on three instruction tasks, with the files in ./corpora
overrides:
  experiment: language_model
  dataset.train:
    [corpora/task_topic_train.jsonl.gz, corpora/task_slots_train.jsonl.gz, corpora/task_banking_train.jsonl.gz]
  dataset.test:
    [corpora/task_topic_test.jsonl.gz, corpora/task_slots_test.jsonl.gz, corpora/task_banking_test.jsonl.gz]
  model.max_length: 96
  stream.test_samples: 40
  evaluation.matrix: last
  regime.batch_size: 4
  regime.steps: 30
  dataset.heldout: [corpora/text_shakespeare_test.jsonl.gz, corpora/text_math_test.jsonl.gz]
  dataset.heldout_samples: 4
  dataset.pretraining: corpora/text_speeches_train.jsonl.gz
  tune.trials: 3
  tune.extra_trials: 1
  tune.validation: 0.02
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

source: Buzzega et al. 2020, Dark Experience for General Continual Learning; 10 runs
read_in: the text
percent: true
cells:
  none class: {acc: {mean: 19.62, std: 0.05}}
  der class_500: {acc: {mean: 70.51, std: 1.67}}
  derpp class_500: {acc: {mean: 72.70, std: 1.36}}

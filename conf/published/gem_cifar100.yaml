source: Lopez-Paz and Ranzato 2017, Gradient Episodic Memory for Continual Learning
read_in: a transcription
cells:
  none task: {acc: 0.463}
  gem task: {acc: {mean: 0.654, note: the paper's appendix has 67.8}}

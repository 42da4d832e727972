source: Antonio Carta's lecture on regularization in continual learning, Table 3; our network and budget are a guess
read_in: the text
percent: true
cells:
  dac current: {acc: {mean: 84.2, std: 0.5}}
  dac photograph: {acc: {mean: 79.0, std: 0.6, note: "another photograph; the lecture's three give 79.0, 80.5 and 82.1"}}
  dac hubble: {acc: {mean: 65.1, std: 0.3}}
  dac inversion: {acc: {mean: 64.9, std: 3.3}}
  dac noise: {acc: {mean: 10.7, std: 0.5}}

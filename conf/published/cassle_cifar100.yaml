source: Fini et al. 2022, Self-Supervised Models are Continual Learners
read_in: the authors' figure
percent: true
cells:
  none simclr: {acc: 48.9}
  cassle simclr: {acc: 58.3}
  none barlow: {acc: 54.3}
  cassle barlow: {acc: 60.4}
  none byol: {acc: 52.7}
  cassle byol: {acc: 62.2}
  none vicreg: {acc: 51.5}
  cassle vicreg: {acc: 53.6}

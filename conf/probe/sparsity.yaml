sparsity:
  _target_: cl_runner.probes.sparsity.SparsityProbe
  threshold: 0.001
  samples: 256

hessian:
  _target_: cl_runner.probes.hessian.HessianProbe
  eigenvalues: 3
  samples: 256

interference:
  _target_: cl_runner.probes.interference.InterferenceProbe
  every: 20
  samples: 256

truncated:
  _target_: truncated_icarl.TruncatedICaRL
  buffer: 200
  normalize: false
  per_unit: true

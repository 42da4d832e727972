norm:
  _target_: own_parts.Norm

freezer:
  _target_: own_parts.Freezer

hoarder:
  _target_: own_parts.Hoarder
  weight: 0.1

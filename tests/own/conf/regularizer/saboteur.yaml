saboteur:
  _target_: own_parts.Saboteur
  how: nothing
  once: null

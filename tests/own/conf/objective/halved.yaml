_target_: own_parts.Halved

_target_: own_parts.Linear

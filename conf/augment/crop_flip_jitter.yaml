defaults: [none, _self_]
_name_: crop_flip_jitter
crop: 4
flip: true
jitter: 0.4
hue: 0.1

defaults: [none, _self_]
_name_: crop_flip
crop: 4
flip: true

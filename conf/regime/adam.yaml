defaults: [sgd, _self_]
_name_: adam
optimizer: adam
lr: 0.001

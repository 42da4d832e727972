_name_: cifar100
_target_: cl_runner.data.sources.builtin.cifar100

_name_: cifar10
_target_: cl_runner.data.sources.builtin.cifar10

_name_: fashion_mnist
_target_: cl_runner.data.sources.builtin.fashion_mnist

_name_: mnist
_target_: cl_runner.data.sources.builtin.mnist

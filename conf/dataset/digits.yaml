_name_: digits
_target_: cl_runner.data.sources.builtin.digits

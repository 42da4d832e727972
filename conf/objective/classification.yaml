_name_: classification
_target_: cl_runner.objectives.classification.Classification

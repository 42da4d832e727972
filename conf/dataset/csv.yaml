_name_: csv
_target_: cl_runner.data.sources.csv.csv
path: ???
label: ???  # the column of classes
test_path: null  # a second file with the test set
group: null  # the column that gives each example's group
ignore: []  # columns that are not features
separator: null  # null finds a comma, semicolon, tab or bar
decimal: auto  # auto, point or comma
encoding: null  # null finds UTF-8, UTF-16, UTF-32 or Windows-1252
test_fraction: 0.2  # held out where there is no test set
split_seed: 0
standardize: true

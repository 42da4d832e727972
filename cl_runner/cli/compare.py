"""The cl-compare command: it tunes methods alike, and compares them in a table."""

import argparse
import shlex
import sys
from collections.abc import Sequence

from cl_runner.cli.arguments import parse_arguments
from cl_runner.cli.help import describe_methods
from cl_runner.support.console import run_command

_FLAGS = ("--config-dir", "--config-path", "--config-name", "--multirun")  # a comparison is a multirun in any case

USAGE = """\
usage: cl-compare [--config-dir DIR] [KEY=VALUE ...]

Tunes every method alike on validation data, runs the winners on fresh seeds, and writes the paper's table with its
tests and figures. The same command with the same out= resumes, and runs only what is new.

Examples
  cl-compare regularizer=none,ewc,lwf,er,derpp,joint budget.examples=100 out=outputs/digits hydra/launcher=joblib
  cl-compare regularizer=er,derpp dataset=mnist stream=permuted,rotated budget.examples=200 reference=derpp
  cl-compare study=my_study.yaml out=outputs/paper

The table
  regularizer=A,B   its rows, unless a study has them; joint, cumulative, independent and multimodal are baselines
  KEY=A,B           its columns, for any other key of cl-runner
  seed              its repeats (default: 0,1,2,3,4)
  pool              other keys whose values are repeats, such as pool=stream.class_order
  columns           keys in which a study's rows of one name differ; they are then the cells of one row
  reference         the row that the others are tested against (default: the first)
  metrics           what it shows, such as metrics=acc,bwt,train_flops (default: the score, and more if there is room)
  bold              ties prints the best mean and its ties in bold (default), and best prints only the best
  ranks             true ends the table with each row's mean rank over the columns
  latex_names       rows' names with math, for LaTeX: 'latex_names=["ewc=EWC ($L_2$)"]'
  budget.examples   the examples that a run may store in all (default: 200, or what suits the data; null is no limit)

After the table (add these to the same command: only what is new runs)
  ablate            the tuned row with each change in turn: 'ablate=[method.derpp.alpha=0,method.derpp.beta=0]'
  sensitivity       the tuned row over a key's search range, or over given values: 'sensitivity=regime.lr=0.01,0.1'
  dataset.heldout   further test sets, on which the saved models are scored: 'dataset.heldout=[noisy.npz]'
  evaluation.predictions   true lists each test example's prediction, and draws the confusion matrices

Tuning
  tune.trials       settings tried for each cell; 0 tunes nothing (default: 16)
  tune.extra_trials the most trials that a cell gets beyond those, to search past the end of a range (default: 8)
  tune.seeds        the seeds of every trial (default: 1000)
  tune.confirm_seeds   more seeds for the best quarter of the trials (default: 1001,1002, unless tune.seeds is given)
  tune.validation   the fraction of the training data that scores a trial (default: 0.1)
  tune.experiences  tune on only this many of the first experiences (default: all)
  tune.stop_early   true stops all but the best quarter of the trials after a third of the experiences (default: false)
  tune.overrides    settings for the trials alone, such as tune.overrides.dataset=fashion_mnist
  tune.metric       a validation metric, such as val_forgetting (default: the final validation score)
  tune.defaults_first  whether the first trial has the default settings (default: true)
  tune.joint_length    whether the joint row's number of epochs or steps is tuned too (default: true)
  KEY=VALUE         fixes a key, which is then not searched, such as stream.outputs=all
  KEY=SPACE         searches a key: 'regime.lr=tag(log,interval(0.01,1))', 'regime.epochs=choice(1,2,5)'

Options
  dry_run=true      list the jobs with their states and what is searched, and train nothing
  --config-dir DIR  also look in DIR, for regularizer/NAME.yaml and its space, search/NAME.yaml
  --help METHOD     what a method does, its settings and its search space

cl-runner --help lists the other keys. cl-report OUT --status tells how far the runs are."""


def main(argv: Sequence[str] | None = None) -> None:
    command = shlex.join(["cl-compare", *(sys.argv[1:] if argv is None else argv)])
    run_command(lambda: _run(parse_arguments(USAGE, _FLAGS, argv), command))


def _run(arguments: argparse.Namespace, command: str) -> int:
    if arguments.help or not (arguments.words or arguments.config_path):
        print(describe_methods(arguments) or USAGE)
        return 0

    # Importing Hydra takes longer than all of --help.
    from cl_runner.config.compose import Composer
    from cl_runner.config.overrides import parse
    from cl_runner.config.request import read_request
    from cl_runner.workflows.comparison.compare import compare

    composer = Composer(arguments.config_path, arguments.config_name, arguments.config_dir)
    return compare(read_request(composer, map(parse, arguments.words), multirun=True), command)

"""The cl-runner command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from cl_runner.cli.console import run_command
from cl_runner.cli.usage import usage


def main(argv: Sequence[str] | None = None) -> None:
    run_command(lambda: _run(argv))


def _run(argv: Sequence[str] | None) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    args, _ = parser.parse_known_args(argv)
    if args.help:
        print(usage([args.config_dir] if args.config_dir else []))
        return 0

    from cl_runner.cli.dispatch import dispatch  # importing Hydra takes longer than all of --help

    return dispatch(argv)

"""cl-reproduce lecture: each of the lecture's claims as a comparison of its own, and a verdict on it."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Override

from cl_runner.cli.building import load_dataset
from cl_runner.cli.compare_options import readable
from cl_runner.cli.comparing import Plan, plan_comparison, run_comparison
from cl_runner.cli.composing import Composer
from cl_runner.cli.overrides import literal, parse
from cl_runner.cli.study import take, take_dry_run
from cl_runner.cli.sweep import open_sweep
from cl_runner.cli.whole_sweep import sweep_out
from cl_runner.cli.yaml_files import read_yaml
from cl_runner.data.sources.names import BUILT_IN
from cl_runner.results.claims import Claim, Expectation, Judgement, judge, not_run
from cl_runner.results.claims_report import in_words, write_claims
from cl_runner.results.comparison import Comparison
from cl_runner.results.folder import write_atomically, writing_to
from cl_runner.results.formats import aligned
from cl_runner.results.loading import read_run
from cl_runner.results.settings import NOT_SETTINGS, settings_hash
from cl_runner.support.checks import suggestion
from cl_runner.support.errors import Interrupted, UnusableRun, UserError
from cl_runner.support.paths import CONF

FOLDER = CONF / "claim"
RECORD = "claim.json"  # in a claim's folder: the runs that its last command chose


def read_claims() -> dict[Path, Claim]:
    claims = {}
    for path in sorted(FOLDER.glob("*.yaml")):
        study, (number, name) = read_yaml(path), path.stem.split("_", 1)
        lists = {key: [Expectation(**each) for each in study["claim"].get(key, [])] for key in ("tests", "premises")}
        claims[path] = Claim(int(number), name, study["description"], study["duration"], **study["claim"] | lists)
    return claims


def listing(claims: Sequence[Claim]) -> str:
    rows = [[str(claim.number), claim.name, claim.duration, claim.statement] for claim in claims]
    return aligned(["claim", "name", "takes about", "the lecture says"], rows)


def reproduce_lecture(lines: Sequence[str]) -> int:
    composer, claims, overrides = Composer(), read_claims(), [parse(readable(line)) for line in lines]
    chosen, dry_run = _take_chosen(claims, overrides), take_dry_run(overrides)
    _refuse_other_tables(overrides)
    folder = [override for override in overrides if override.key_or_group == "out" or override.is_hydra_override()]
    with open_sweep(composer, composer.hydra_config(folder), sweep_out(composer, [folder]), dry_run) as whole:
        if any(path.parent == whole.out for path in whole.folders.records):
            raise UserError(f"{whole.out} holds another sweep. Give the claims another out=.")
        plans = {path: _plan(composer, path, overrides, whole.out / path.stem, dry_run) for path in chosen}
        status, errors = 0, {}
        for path, plan in plans.items():
            print(f"\nClaim {claims[path].number}: {claims[path].statement}\n", flush=True)
            try:
                status |= _run(path, plan, overrides, whole.out / path.stem)
            except UserError as error:  # such as a dataset that only some claims need
                print(f"Error: {error}", file=sys.stderr)
                status, errors[path] = 1, str(error)
        if dry_run:
            print(f"\n{listing([claims[path] for path in chosen or claims])}")
            return status
        judgements = [
            not_run(claim, errors[path]) if path in errors else _judged(path, claim, whole.out / path.stem)
            for path, claim in claims.items()
        ]
        write_claims(judgements, whole.out)
        print("", *map(in_words, judgements), f"The verdicts are in {whole.out / 'claims.csv'}", sep="\n\n")
        return status


def _take_chosen(claims: dict[Path, Claim], overrides: list[Override]) -> list[Path]:
    if not any(override.key_or_group == "rows" for override in overrides):
        return list(claims)
    known = {word: path for path, claim in claims.items() for word in (str(claim.number), claim.name, path.stem)}
    words = [word.lower() if word.lower() in known else word.lstrip("0") or word for word in take(overrides, "rows")]
    for word in words:
        if word not in known:
            names = suggestion(word, [claim.name for claim in claims.values()])
            raise UserError(f"There is no claim {word}. Give a number from 1 to {len(claims)}, or a name. {names}")
    return sorted({known[word] for word in words})


def _refuse_other_tables(overrides: Sequence[Override]) -> None:
    for override in overrides:
        key, cure = override.key_or_group, f"Copy a file of {FOLDER}, and run it with cl-compare study=FILE."
        if key in ("study", "regularizer", "baseline", "name", "pool"):
            raise UserError(f"{override.input_line}: a claim has its own arms and repeats. {cure}")
        if override.is_sweep_override() and key not in ("seed", "tune.seeds", "metrics"):
            raise UserError(f"{override.input_line}: of a claim's settings, only seeds take several values. {cure}")


def _plan(composer: Composer, path: Path, overrides: Sequence[Override], out: Path, dry_run: bool) -> Plan:
    given = [str(override.input_line) for override in overrides if override.key_or_group != "out"]
    own = [f"study={literal(str(path))}", f"out={literal(_as_text(out))}", f"dry_run={literal(dry_run)}"]
    try:
        return plan_comparison(composer, [*given, *own])
    except UserError as error:
        raise UserError(f"Claim {path.stem}: {error}") from error


def _as_text(folder: Path) -> str:
    return str(folder).replace("${", "\\${")


def _run(path: Path, plan: Plan, overrides: Sequence[Override], out: Path) -> int:
    if not plan.request.dry_run:
        with writing_to(out):
            (out / RECORD).unlink(missing_ok=True)
    try:
        status, comparison = run_comparison(plan)
    except Interrupted as interruption:  # the command resumes from its own folder, not from this claim's
        interruption.__notes__ = [note for note in getattr(interruption, "__notes__", []) if str(out) not in note]
        raise
    if comparison:
        record = {"protocol": _protocol(path), "notes": _changes(path, plan, overrides), "arms": _arms(comparison)}
        with writing_to(out):
            write_atomically(out / RECORD, json.dumps(record, indent=1).encode())
    elif status:
        raise UserError(f"Its runs failed. To see why: cl-report {out} --status")
    return status


def _arms(comparison: Comparison) -> dict[str, list[str | None]]:
    seeds = range(len(comparison.cells[0].repeats) + comparison.cells[0].lost)
    runs = {cell.row: cell.repeats for cell in comparison.cells}
    return {
        row.name: [runs[row][seed].folder.name if seed in runs.get(row, {}) else None for seed in seeds]
        for row in comparison.rows
    }


def _protocol(path: Path) -> str:
    study = read_yaml(path)
    return settings_hash({key: study.get(key) for key in ("overrides", "grid", "rows")})


def _changes(path: Path, plan: Plan, overrides: Sequence[Override]) -> list[str]:
    """The user's own copy of the claim's images is no change."""
    changes = [o for o in overrides if o.key_or_group not in (*NOT_SETTINGS, "reference", "metrics")]
    changes = [override for override in changes if not override.is_hydra_override()]
    config, stated = plan.layout.cells[0].config, read_yaml(path)["overrides"]["dataset"]
    if config["dataset"].get("_name_") not in BUILT_IN:
        from cl_runner.data.sources.recognition import is_copy_of

        if is_copy_of(stated, dataset := load_dataset(config)) and not dataset.standardize:
            changes = [override for override in changes if override.key_or_group.partition(".")[0] != "dataset"]
    lines = " ".join(str(override.input_line) for override in changes)
    return [f"the protocol was changed: {lines}"] if changes else []


def _judged(path: Path, claim: Claim, out: Path) -> Judgement:
    """From the runs themselves, so that a stale or damaged one gives no verdict."""
    if not (out / RECORD).exists():
        return not_run(claim)
    try:
        record = json.loads((out / RECORD).read_bytes())
        if record["protocol"] != _protocol(path):
            return not_run(claim, f"{out} is from an earlier protocol")
        arms = {arm: [name and read_run(out / "final" / name) for name in own] for arm, own in record["arms"].items()}
        return judge(claim, arms, record["notes"])
    except (UnusableRun, OSError, ValueError, KeyError) as reason:
        return not_run(claim, f"the runs in {out} give no verdict: {reason}")

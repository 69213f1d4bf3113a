"""Sweeps over seeds and settings."""

import csv
import hashlib
import io
import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym

import torchpvf
from torchpvf.data.logs.minari import find_dataset
from torchpvf.files import write_text
from torchpvf.sweep import Outcome, fingerprint, mean_interval, run_jobs
from torchpvf.training.config import ENV_KWARGS, SOURCES, anchored, named_file, overridden, texts
from torchpvf.training.environment import named_modules
from torchpvf.training.folder import RunFolder, folder_name
from torchpvf.training.plan import Plan


def train_in(folder: str, settings: dict[str, Any]) -> Any:
    """One run of a sweep. It continues from the folder's checkpoint, if there is one."""
    from torchpvf.training.trainer import run

    return run(Plan(settings, RunFolder(Path(folder))), progress_bar=False)


def sweep(
    settings: Mapping[str, Any],
    grid: Mapping[str, Sequence[Any]],
    seeds: Sequence[int],
    *,
    workers: int = -1,
    address: str | None = None,
) -> tuple[Path, list[dict[str, Any]], list[Outcome]]:
    """Train every combination of the ``grid``'s values with every seed.

    Returns the sweep's folder, a row for each combination (also written to ``results.csv``), and the runs
    that failed.
    """
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    plan = _first_valid([overridden(settings, point) for point in points])
    if plan.config.devices > 1 or plan.config.num_nodes > 1:
        raise ValueError("a sweep gives each run one process; leave devices and num_nodes at 1")
    name = "sweep" if {"env", "data"} & set(grid) else plan.name
    root = Path(plan.config.log_dir).expanduser().resolve() / folder_name(name) / "sweep"
    jobs = []
    for point in points:
        full = anchored(overridden(settings, point))
        label = folder_name(",".join(f"{key}={value}" for key, value in point.items()) or "defaults")
        folder = root / f"{label}-{fingerprint([full, _inputs(full)])}"  # nothing else may find these results
        jobs += [{"folder": str(folder / f"seed_{seed}"), "settings": {**full, "seed": seed}} for seed in seeds]
    outcomes = run_jobs(train_in, jobs, root / "finished", workers=workers, address=address)
    rows = [_row(point, outcomes[i * len(seeds) : (i + 1) * len(seeds)]) for i, point in enumerate(points)]
    write_text(root / "results.csv", _csv(rows))
    return root, rows, [outcome for outcome in outcomes if outcome.error]


def _inputs(settings: Mapping[str, Any]) -> list[str]:
    """Digests of all that a run depends on besides its settings: the code, and the files that they name."""
    free = [settings.get(name) for name in ("env", *ENV_KWARGS, "basis")]
    files = [path for text in texts(free) if (path := named_file(text))]
    for module in ("torchpvf", *named_modules(free)):
        if spec := find_spec(module) or PathFinder.find_spec(module, [str(Path.cwd())]):
            folders = spec.submodule_search_locations
            files += sorted(p for f in folders for p in Path(f).rglob("*.py")) if folders else [Path(str(spec.origin))]
    for name in SOURCES:
        if source := settings.get(name):
            path = Path(str(source))
            if not path.exists() and name != "start_from":
                with suppress(ValueError, ImportError):  # the run itself will say what is wrong
                    path = find_dataset(str(source))
            if not path.is_dir():
                files.append(path)
            else:
                files += [RunFolder(path).agent] if name == "start_from" else sorted(path.rglob("*"))
    return [torchpvf.__version__, gym.__version__, *(_digest(path) for path in files if path.is_file())]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _first_valid(candidates: list[dict[str, Any]]) -> Plan:
    """A mistake that spoils every run is reported at once; one that spoils some only fails those."""
    try:
        plan = Plan(candidates[0])
    except ValueError:
        if len(candidates) == 1:
            raise
        return _first_valid(candidates[1:])
    if plan.pool is not None:
        plan.pool.close()
    return plan


def _row(point: dict[str, Any], outcomes: list[Outcome]) -> dict[str, Any]:
    summaries = [outcome.result for outcome in outcomes if outcome.result]
    row = {**point, "runs": len(summaries), "failed": len(outcomes) - len(summaries)}
    for key in ("return", "estimate", "held_out_bellman_error", "training_seconds"):
        if values := [summary[key] for summary in summaries if summary.get(key) is not None]:
            mean, half = mean_interval(values)
            row |= {key: float(mean), f"{key}_ci95": float(half) if len(values) > 1 else None}
    return row


def _csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:  # a spreadsheet would run text that starts like a formula
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    text, header = io.StringIO(), list(dict.fromkeys(key for row in rows for key in row))
    csv.writer(text).writerows([map(cell, header), *([cell(row.get(key)) for key in header] for row in rows)])
    return text.getvalue()

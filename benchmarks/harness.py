"""What the benchmarks and the papers' experiments share: arguments, jobs, tables and figures."""

import argparse
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchpvf.sweep import mean_interval, run_jobs


def parser(name: str, description: str | None, parts: Iterable[str] = ()) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(name, description=description)
    result.add_argument("--quick", action="store_true", help="a small version, to see that it runs")
    result.add_argument("--out", type=Path, default=Path("logs") / name, help="for results, tables and figures")
    result.add_argument("--workers", type=int, default=-1, help="local processes (one a core)")
    result.add_argument("--address", help="a Dask scheduler to use instead")
    if parts := list(parts):
        result.add_argument("--only", nargs="+", choices=parts, default=parts)
    return result


def run(function: Callable[..., Any], jobs: Sequence[Mapping[str, Any]], args: argparse.Namespace) -> list[Any]:
    """Every job's result. Those that are in ``args.out`` already are not run again."""
    outcomes = run_jobs(function, jobs, args.out / "results", workers=args.workers, address=args.address)
    if failed := [f"{outcome.job}: {outcome.error}" for outcome in outcomes if outcome.error]:
        raise SystemExit("\n".join(failed))
    return [outcome.result for outcome in outcomes]


def run_seeds(
    function: Callable[..., Any], jobs: Sequence[Mapping[str, Any]], seeds: Sequence[int], args: argparse.Namespace
) -> list[list[Any]]:
    """For each job, its results with each seed."""
    results = run(function, [{**job, "seed": seed} for job in jobs for seed in seeds], args)
    return [results[start : start + len(seeds)] for start in range(0, len(results), len(seeds))]


def peak_megabytes() -> float:
    """Of this process, on Linux."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    for line in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, line)) + " |", flush=True)
    print()


def spread(values: Any, style: str = ".0f") -> str:
    """The median and the range."""
    return f"{np.median(values):{style}} ({np.min(values):{style}} to {np.max(values):{style}})"


def band(axes: Axes, x: Any, runs: Any, label: str, **style: Any) -> None:
    """The mean of ``runs`` ``(seeds, len(x))`` with its 95% confidence band."""
    mean, half = mean_interval(runs)
    (line,) = axes.plot(x, mean, label=label, **style)
    low, high = (np.clip(edge, np.min(runs), np.max(runs)) for edge in (mean - half, mean + half))
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)


def panels(rows: int, columns: int, width: float = 4.2, height: float = 3.2) -> tuple[Figure, Any]:
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns)


def save(figure: Figure, name: str, args: argparse.Namespace) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.out / f"{name}.png", dpi=90)
    print(f"Figure: {args.out / name}.png\n", flush=True)

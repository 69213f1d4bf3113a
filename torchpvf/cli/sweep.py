"""``torchpvf sweep``."""

import shlex
import sys
from argparse import Namespace
from typing import Any

from torchpvf.training.folder import configured
from torchpvf.training.grid import sweep
from torchpvf.training.syntax import parse_yaml


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    settings = configured(arguments.config, overrides)
    grid = {}
    for item in arguments.grid:
        name, _, values = item.partition("=")
        grid[name] = parse_yaml(f"[{values}]", f"--grid {name}")
        if not grid[name] or len(set(map(repr, grid[name]))) < len(grid[name]):
            raise ValueError(f"--grid {item} needs distinct values, as in basis.num_features=32,64")
    if "seed" in grid or "seed" in overrides:
        raise ValueError("a sweep takes its seeds from --seeds, as in --seeds 0 1 2")
    seeds = list(dict.fromkeys(arguments.seeds))
    root, rows, failures = sweep(settings, grid, seeds, workers=arguments.workers, address=arguments.address)
    header = [key for key in dict.fromkeys(key for row in rows for key in row) if not key.endswith("_ci95")]
    table = [header, *([_cell(row, key, key in grid) for key in header] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)).rstrip())
    print(
        f"Means ± 95% confidence. Table: {root / 'results.csv'}\nCompare: tensorboard --logdir {shlex.quote(str(root))}"
    )
    for failure in failures:
        print(f"failed: {failure.job['folder']}: {failure.error}", file=sys.stderr)
    return int(bool(failures))


def _cell(row: dict[str, Any], key: str, is_setting: bool) -> str:
    value, half = row.get(key, ""), row.get(f"{key}_ci95")
    if is_setting or not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" + ("" if half is None else f" ± {half:.2g}")

"""``torchpvf estimate``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torchpvf.data.logs.read import read_transitions
from torchpvf.estimation.estimate import estimate_return
from torchpvf.options import refuse_unknown
from torchpvf.training.config import overridden, read_settings
from torchpvf.training.folder import RunFolder
from torchpvf.training.saved import load_agent


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    given = overridden({}, overrides)
    refuse_unknown(given, ["columns"])
    path, source = Path(arguments.agent).expanduser(), Path(arguments.data)
    agent, config = load_agent(path), RunFolder(path if path.is_dir() else path.parent).config
    saved = read_settings(config) if config.is_file() else {}
    alike = Path(str(saved.get("data") or saved.get("prior_data"))).suffix == source.suffix
    log = read_transitions(source, columns=given.get("columns", saved.get("columns") if alike else None))
    options = {
        name: value for name in ("gamma", "horizon", "starts") if (value := getattr(arguments, name)) is not None
    }
    estimate = estimate_return(agent, log, seed=arguments.seed, **options)
    print(f"Estimate: {estimate}")
    print(f"Counted:  with gamma {estimate.gamma:g}, from {estimate.num_starts:,} starts in {len(log):,} transitions")
    for place, line in enumerate(log.report.splitlines()):
        print(f"{'' if place else 'Log:':10}{line}")
    return 0

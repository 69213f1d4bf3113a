"""LunarLander-v3 with ``configs/lunar_lander.yaml``: the last policy's mean over 100 fresh episodes."""

from pathlib import Path
from typing import Any

import numpy as np

import torchpvf as pvf
from benchmarks import curves, harness
from torchpvf.training.config import read_settings


def land(settings: dict[str, Any], steps: int, seed: int) -> list[float]:
    basis, head = pvf.SpectralBasis(**settings["basis"]), pvf.LSPIHead(**settings["head"])
    parts = {"basis": basis, "head": head, "exploration": pvf.Exploration(**settings["explore"])}
    return curves.our_curve(settings["env"], seed, [steps], first_mark=np.inf, **parts)["curve"][-1]


if __name__ == "__main__":
    args = harness.parser("lunar_lander", __doc__).parse_args()
    config = read_settings(Path(__file__).parents[1] / "configs" / "lunar_lander.yaml")
    job = {"settings": config, "steps": 500 if args.quick else config["total_steps"]}
    (runs,) = harness.run_seeds(land, [job], range(1_000, 1_001 if args.quick else 1_005), args)
    _, seconds, returns = np.transpose(runs)
    harness.table(
        ["steps", "seconds", "return"], [[f"{job['steps']:,}", harness.spread(seconds), harness.spread(returns)]]
    )

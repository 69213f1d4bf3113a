"""d3rlpy's side, run by the Python of its own environment. It prints one line of JSON.

python -m benchmarks.trust.peer LOG.npz TASK STEPS METHOD POLICY.pt
python -m benchmarks.trust.peer LOG.npz TASK STEPS FQE GAMMA DETUNE NOISE
"""

import json
import sys
import time
from types import SimpleNamespace
from typing import Any

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, ope, preprocessing

from benchmarks.trust.controllers import CONTROLLERS, policy


def dataset(path: str, discrete: bool) -> tuple[Any, np.ndarray]:
    """The log, and its episodes' first observations."""
    file = np.load(path)
    order = file["episodes"].argsort(kind="stable")
    obs, action, reward, ended = (file[name][order] for name in ("observations", "actions", "rewards", "terminals"))
    last = np.r_[np.diff(file["episodes"][order]) != 0, True]
    obs, action = obs.astype(np.float32), action if discrete else action.astype(np.float32)
    return d3rlpy.dataset.MDPDataset(obs, action, reward, ended, last & ~ended), obs[np.roll(last, 1)]


def fit(learner: Any, data: Any, steps: int) -> float:
    start = time.process_time()
    learner.fit(data, steps, steps, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return time.process_time() - start


def main(path: str, task: str, steps: str, method: str, *rest: str) -> dict[str, float]:
    d3rlpy.seed(0)
    torch.set_num_threads(1)
    discrete = isinstance(CONTROLLERS[task][1], int)
    data, starts = dataset(path, discrete)
    scaled = {"observation_scaler": preprocessing.StandardObservationScaler()}
    # The default rate and target interval are meant for millions of steps, and would learn nothing in so few.
    quick = {"learning_rate": 5e-4, "batch_size": 100, "target_update_interval": 20}
    if method != "FQE":
        both = {**scaled, "action_scaler": preprocessing.MinMaxActionScaler()}
        configs = {
            "CQL": lambda: algos.DiscreteCQLConfig(**scaled, **quick),
            "TD3+BC": lambda: algos.TD3PlusBCConfig(**both),
            "BC": lambda: algos.DiscreteBCConfig(**scaled) if discrete else algos.BCConfig(**both),
        }
        learner = configs[method]().create()
        seconds = fit(learner, data, int(steps))
        learner.save_policy(rest[0])
        return {"seconds": seconds}
    act, scaler = policy(task, int(rest[1]), float(rest[2])), scaled["observation_scaler"]

    def choose(obs: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(act(scaler.reverse_transform(obs).numpy())).float()

    target = SimpleNamespace(impl=SimpleNamespace(predict_best_action=choose))
    config = ope.FQEConfig(gamma=float(rest[0]), **scaled, **quick)
    learner = (ope.DiscreteFQE if discrete else ope.FQE)(target, config)
    seconds = fit(learner, data, int(steps))
    return {"seconds": seconds, "value": float(learner.predict_value(starts, act(starts)).mean())}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))

"""Log a rough controller to a CSV file, and learn a better policy from that file alone."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import torchpvf as pvf

CONTROLLERS = {
    "CartPole-v1": lambda obs: int(obs[2] > 0),  # push towards the lean
    "Acrobot-v1": lambda obs: 2 * int(obs[5] > 0),  # turn the joint the way it is going
}


def write_csv(data: pvf.Transitions, path: Path) -> None:
    """One row a step. Without next observations, each row leads to the one after it."""
    header = [f"obs_{i}" for i in range(data.obs.shape[1])] + ["action", "reward", "terminated", "truncated"]
    table = np.column_stack([data.obs, data.action, data.reward, data.terminated, data.truncated])
    np.savetxt(path, table, "%.8g", ",", header=",".join(header), comments="")


def learn_from_log(env_id: str, steps: int, epsilon: float, seed: int) -> list[float]:
    """The mean return of the logged episodes, and of the policy that is learned from them."""
    log = pvf.collect(env_id, steps, policy=CONTROLLERS[env_id], epsilon=epsilon, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        write_csv(log, Path(folder) / "log.csv")
        agent = pvf.train(pvf.read_transitions(Path(folder) / "log.csv"), seed=seed)  # as train.py --data does
    logged = log.reward.sum() / (log.terminated | log.truncated).sum()
    return [float(logged), float(pvf.evaluate(agent, env_id, seed=seed + 1).returns.mean())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    before, after = learn_from_log("CartPole-v1", parser.parse_args().steps, epsilon=0.5, seed=0)
    print(f"logged {before:.1f}, learned return {after:.1f}")

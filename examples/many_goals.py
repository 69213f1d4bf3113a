"""One model, learned without any reward, serves every goal and reward in the same world."""

import argparse

import numpy as np

import torchpvf as pvf

ROOMS = "torchpvf/ContinuousRooms-v0"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="of exploration, in each of the two worlds")
    steps = parser.parse_args().steps

    rooms = pvf.SpectralModel().fit(pvf.explore(ROOMS, steps))
    for x, y in [(2, 2), (3, 9), (9, 9)]:
        agent = rooms.reach([x, y])  # an ordinary agent: pvf.save it, or pvf.train(..., agent=agent)
        result = pvf.evaluate(agent, ROOMS, env_kwargs={"goal": (y, x)})  # which takes a row and a column
        print(f"goal {x, y}: reached from {result.terminated.mean():.0%} of starts, return {result.returns.mean():.1f}")

    pendulum = pvf.SpectralModel().fit(pvf.explore("Pendulum-v1", steps))
    agent = pendulum.solve(lambda obs, action, next_obs: -np.square(np.arctan2(obs[:, 1], obs[:, 0])))
    print(f"pendulum upright: return {pvf.evaluate(agent, 'Pendulum-v1', 20).returns.mean():.1f}")

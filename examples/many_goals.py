"""One basis, learned without any reward, serves every goal in the same rooms."""

import argparse

import torchpvf as pvf

ROOMS = "torchpvf/ContinuousRooms-v0"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="for each goal; the basis takes twice as many")
    steps = parser.parse_args().steps
    walk = pvf.collect(ROOMS, num_episodes=2 * steps // 300)
    basis = pvf.SpectralBasis(num_features=100, edges="transitions").fit(walk)  # pvf.save it for train.py --basis
    for goal in [(2, 2), (9, 3), (9, 9)]:
        agent = pvf.train(ROOMS, steps, basis=basis, env_kwargs={"goal": goal})
        result = pvf.evaluate(agent, ROOMS, env_kwargs={"goal": goal})
        print(f"goal {goal}: reached from {result.terminated.mean():.0%} of starts, return {result.returns.mean():.1f}")

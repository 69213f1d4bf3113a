"""CartPole in a process that is killed at a given step, once."""

import os
import signal
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class Dying(CartPoleEnv):
    steps = 0

    def __init__(self, marker, rank=0, at=600):
        super().__init__()
        self.marker, self.at = Path(marker), at if rank == int(os.environ.get("LOCAL_RANK", 0)) else None

    def step(self, action):
        Dying.steps += 1
        if Dying.steps == self.at and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


gym.register("Dying-v0", Dying, max_episode_steps=500)

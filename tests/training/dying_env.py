"""CartPole in a process that is signalled at a given step, once."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
from gymnasium.envs.classic_control import CartPoleEnv


class Dying(CartPoleEnv):
    """With ``parent``, it is rank 0 that gets the signal, while it waits for this process."""

    steps = 0

    def __init__(self, marker, rank=0, at=600, sign="SIGKILL", parent=False):
        super().__init__()
        self.marker, self.at = Path(marker), at if rank == int(os.environ.get("LOCAL_RANK", 0)) else None
        self.sign, self.parent = signal.Signals[sign], parent
        Dying.steps = 0

    def step(self, action):
        Dying.steps += 1
        if Dying.steps == self.at and not self.marker.exists():
            self.marker.touch()
            time.sleep(0.5 * self.parent)
            os.kill(os.getppid() if self.parent else os.getpid(), self.sign)
            time.sleep(60)
        return super().step(action)


gym.register("Dying-v0", Dying, max_episode_steps=500)

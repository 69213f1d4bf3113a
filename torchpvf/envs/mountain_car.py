"""The mountain car of the 2006 paper."""

from typing import Any, Literal

import numpy as np
from PIL import ImageDraw

from torchpvf.envs.plant import FRAME, Plant
from torchpvf.options import convert


class MountainCar(Plant):
    """``torchpvf/MountainCar-v0``: rock an underpowered car up a hill.

    Unlike Gymnasium's, this car moves by its old velocity, and the left wall does not stop it.

    Observation: position in [-1.2, 0.6] and velocity in [-0.07, 0.07].
    Actions: reverse, coast, forward.
    Reward: -1 a step. The episode ends at position 0.5.
    Start: ``"anywhere"``, uniform over the states short of the goal, which random walks need; or
        ``"valley"``, at rest between -0.6 and -0.4.
    Time limit: 500 steps.
    """

    num_actions = 3

    def __init__(self, start: str = "anywhere") -> None:
        start = convert("start", start, Literal["anywhere", "valley"])
        self.low, self.high = [-1.2, -0.07], [0.6, 0.07]
        self.starts = ([-0.6, 0.0], [-0.4, 0.0]) if start == "valley" else (self.low, [0.5, 0.07])

    def start(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(*self.starts, (count, 2)).T

    def advance(self, state: np.ndarray, action: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any, Any]:
        position, velocity = state
        state = np.array([position + velocity, velocity + 0.001 * (action - 1) - 0.0025 * np.cos(3 * position)])
        state = np.minimum(np.maximum(state.T, self.low), self.high).T
        return state, np.full(np.shape(action), -1.0), state[0] >= 0.5

    def draw(self, state: np.ndarray, canvas: ImageDraw.ImageDraw) -> None:
        def place(position: float) -> tuple[float, float]:
            return (position + 1.25) / 1.9 * FRAME, (0.55 - 0.25 * np.sin(3 * position)) * FRAME

        canvas.line([place(p) for p in np.linspace(-1.2, 0.6, 60)], "black", 2)
        (x, y), (flag_x, flag_y) = place(state[0]), place(0.5)
        canvas.line([flag_x, flag_y, flag_x, flag_y - 35], "green", 4)
        canvas.ellipse([x - 10, y - 20, x + 10, y], "firebrick")

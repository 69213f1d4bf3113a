"""The inverted pendulum of Lagoudakis and Parr (2003), as the 2006 paper uses it."""

from typing import Any

import numpy as np
from PIL import ImageDraw

from torchpvf.envs.plant import FRAME, Plant

GRAVITY, POLE_MASS, CART_MASS, LENGTH, TIME_STEP = 9.8, 2.0, 8.0, 0.5, 0.1
ALPHA = 1 / (POLE_MASS + CART_MASS)


class InvertedPendulum(Plant):
    """``torchpvf/InvertedPendulum-v0``: keep a pole up by pushing its cart.

    Observation: the angle from the vertical and its rate.
    Actions: a force of -50, 0 or 50 N, plus uniform noise of up to ``noise``, for 0.1 s (one RK4 step).
    Reward: -1 when the angle passes π/2, which ends the episode, else 0.
    Start: both variables uniform within ±0.2.
    Time limit: 3,000 steps.
    """

    num_actions = 3

    def __init__(self, noise: float = 10.0) -> None:
        self.noise, self.low, self.high = noise, [-2 * np.pi, -30.0], [2 * np.pi, 30.0]

    def start(self, rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.uniform(-0.2, 0.2, (2, count))

    def advance(self, state: np.ndarray, action: Any, rng: np.random.Generator) -> tuple[np.ndarray, Any, Any]:
        force = 50.0 * (action - 1) + rng.uniform(-self.noise, self.noise, np.shape(action) or None)
        k1 = _rates(state, force)
        k2 = _rates(state + TIME_STEP / 2 * k1, force)
        k3 = _rates(state + TIME_STEP / 2 * k2, force)
        k4 = _rates(state + TIME_STEP * k3, force)
        state = state + TIME_STEP / 6 * (k1 + 2 * (k2 + k3) + k4)
        fallen = np.abs(state[0]) > np.pi / 2
        return state, 0.0 - fallen, fallen

    def draw(self, state: np.ndarray, canvas: ImageDraw.ImageDraw) -> None:
        x, y, reach = FRAME / 2, FRAME * 0.7, FRAME * 0.45
        canvas.rectangle([x - 45, y, x + 45, y + 35], "dimgray")
        canvas.line([x, y, x + reach * np.sin(state[0]), y - reach * np.cos(state[0])], "peru", 9)


def _rates(state: np.ndarray, force: Any) -> np.ndarray:
    angle, rate = state
    sin, cos, lever = np.sin(angle), np.cos(angle), ALPHA * POLE_MASS * LENGTH
    pull = GRAVITY * sin - lever * rate**2 * sin * cos - ALPHA * cos * force
    return np.array([rate, pull / (4 * LENGTH / 3 - lever * cos**2)])

"""Simple controllers, from good to bad. They take one observation or a batch, and need only NumPy."""

from collections.abc import Callable

import numpy as np


def cart_pole(obs: np.ndarray, detune: int) -> np.ndarray:
    x, speed, angle, spin = obs.T
    return (angle + (0.4 - 0.11 * detune) * spin + (0.02 * x + 0.05 * speed) * (detune < 2) > 0.025 * detune).astype(
        int
    )


def mountain_car(obs: np.ndarray, detune: int) -> np.ndarray:
    position, speed = obs.T
    return np.where(abs(speed) > 0.07 - 0.008 * detune, 1, 2 * (speed > -0.002 * (position < -0.5)))


def acrobot(obs: np.ndarray, detune: int) -> np.ndarray:
    return 2 * (np.cos(0.55 * detune) * obs[..., 5] - np.sin(0.55 * detune) * 2 * obs[..., 4] > 0).astype(int)


def pendulum(obs: np.ndarray, detune: int) -> np.ndarray:
    cos, sin, spin = obs.T
    pump = np.sign(spin + 1e-9) * (15 * (1 - cos) - spin**2 / 2)
    torque = np.where(cos > 0.85, -10 * sin - 2 * spin, pump)
    return torque.clip(-2, 2)[..., None] * (1 - 0.2 * detune)


def reacher(obs: np.ndarray, detune: int) -> np.ndarray:
    cos, sin, spin, miss = obs[..., 0:2], obs[..., 2:4], obs[..., 6:8], obs[..., 8:10]
    angle = np.arctan2(sin, cos).cumsum(-1)
    turned = 0.1 * (np.cos(angle) * miss[..., 1:] - np.sin(angle) * miss[..., :1])
    pull = np.stack([turned.sum(-1), turned[..., 1]], -1)
    return (-(15 - 5 * detune) * pull - 0.01 * spin).clip(-1, 1)


def lander(obs: np.ndarray, detune: int) -> np.ndarray:
    x, y, right, up, angle, spin = obs.T[:6]
    down = obs[..., 6:].any(-1)
    turn = np.where(down, 0, ((0.5 * x + right).clip(-0.4, 0.4) - angle) * 0.5 - spin)
    lift = np.where(down, 0, (0.55 * abs(x) - y) * 0.5) - up * (0.5 - 0.09 * detune)
    return np.stack([20 * lift - 1, -20 * turn], -1).clip(-1, 1)


def room(obs: np.ndarray, detune: int) -> np.ndarray:
    return (23 + 0.6 * detune - obs[..., :1]).clip(0, 6)


# Each task's controller, and its number of actions or the range of its random ones.
CONTROLLERS = {
    "CartPole-v1": (cart_pole, 2),
    "MountainCar-v0": (mountain_car, 3),
    "Acrobot-v1": (acrobot, 3),
    "Pendulum-v1": (pendulum, (-2, 2)),
    "Reacher-v5": (reacher, (-0.3, 0.3)),
    "LunarLanderContinuous-v3": (lander, (-1, 1)),
    "Room-v0": (room, (0, 6)),
}
POLICIES = [(detune, 0.0) for detune in range(5)] + [(0, noise) for noise in (0.2, 0.4, 0.6, 0.8, 1.0)]


def policy(task: str, detune: int, noise: float, seed: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """The task's controller, of which the share ``noise`` of the actions is replaced by random ones."""
    (control, actions), rng = CONTROLLERS[task], np.random.default_rng(seed)

    def act(obs: np.ndarray) -> np.ndarray:
        if obs.ndim == 1 and rng.random() >= noise:
            return control(obs, detune)[()]
        own = control(obs, detune)
        other = rng.integers(actions, size=own.shape) if isinstance(actions, int) else rng.uniform(*actions, own.shape)
        return other[()] if obs.ndim == 1 else np.where(rng.random(len(obs)) < noise, other.T, own.T).T

    return act

"""Filming a policy."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from torchpvf.data.environments import EnvLike, EnvPool
from torchpvf.data.policies import Agent, policy_chooser
from torchpvf.data.walker import run_episodes
from torchpvf.files import PathLike, replacing

MAX_FRAMES = 600


def write_gif(
    agent: Agent, env: EnvLike, path: PathLike, *, seed: int = 0, env_kwargs: Mapping[str, Any] | None = None
) -> None:
    """Write one episode as a GIF. A long one skips frames evenly, so that at most 600 are kept."""
    rng, frames, stride = np.random.default_rng(seed), [], 1
    with closing(EnvPool(env, {**(env_kwargs or {}), "render_mode": "rgb_array"})) as pool:
        for step, _ in enumerate(run_episodes(pool, policy_chooser(agent, pool, 0.0, rng), 1, rng, None)):
            if step % stride:
                continue
            try:
                frame: Any = pool.envs[0].render()
            except (gym.error.DependencyNotInstalled, NotImplementedError) as error:
                raise ValueError(f"the environment cannot draw itself: {error or 'it has no render method'}") from None
            if not isinstance(frame, np.ndarray):
                raise ValueError("the environment cannot draw itself: it needs the render mode 'rgb_array'")
            frames.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
            if len(frames) > MAX_FRAMES:
                frames, stride = frames[::2], 2 * stride
        milliseconds = max(1000 // pool.envs[0].metadata.get("render_fps", 30), 20)
    with replacing(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)

"""An agent's experience, in the forms that Stable-Baselines3 keeps it."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import Tensor

from torchpvf.aids.lessons import NO_EXPERIENCE
from torchpvf.control.agent import LinearAgent
from torchpvf.data.layout import Layout, has_keys, layout_of, leaves
from torchpvf.data.rollouts import collect
from torchpvf.data.transitions import Transitions

FRESH_STEPS = 3_000  # for an agent that has no experience
SETTLED = 1e9  # as a count of samples: VecNormalize's statistics then stay where the networks were fitted


def own_space(model: BaseAlgorithm) -> spaces.Space[Any]:
    """The observations as the environment gives them, before any transposing."""
    return model.observation_space if model.env is None else model.env.unwrapped.observation_space


def gather(model: BaseAlgorithm, agent: LinearAgent, seed: int) -> Transitions:
    if model.env is None or not isinstance(vector := model.env.unwrapped, DummyVecEnv):
        raise ValueError(NO_EXPERIENCE)
    model.set_env(model.env)  # so that the next `learn` begins with a reset
    return collect(vector.envs[0], FRESH_STEPS, policy=agent, epsilon=0.1, seed=seed).in_spaces(agent.spaces)


def observations(model: BaseAlgorithm, rows: Tensor, layout: Layout, *, normalized: bool = True) -> Any:
    """Rows in the agent's ``layout``, as the tensor or the dict of tensors that the policy takes."""
    space = own_space(model)
    shapes = dict(leaves(layout if has_keys(layout) else layout_of(space)))
    parts = rows.split([math.prod(shape) for shape in shapes.values()], 1)
    arrays = {key: part.reshape(-1, *shapes[key]).numpy() for key, part in zip(shapes, parts, strict=True)}
    obs: Any = arrays if isinstance(space, spaces.Dict) else arrays["obs"]
    normalizer = model.get_vec_normalize_env() if normalized else None
    return model.policy.obs_to_tensor(normalizer.normalize_obs(obs) if normalizer else obs)[0]


def take(obs: Any, rows: Any) -> Any:
    return {key: part[rows] for key, part in obs.items()} if isinstance(obs, dict) else obs[rows]


def settle(normalizer: VecNormalize, model: BaseAlgorithm, data: Transitions) -> float:
    """Give it the statistics of ``data`` for good. Returns the factor that it then puts on rewards."""
    if normalizer.norm_obs:
        obs = _arrays(observations(model, data.obs, data.spaces.layout, normalized=False))
        moments = normalizer.obs_rms
        for rms, part in (
            [(moments[key], obs[key]) for key in moments] if isinstance(moments, dict) else [(moments, obs)]
        ):
            rms.update(part.reshape(-1, *rms.mean.shape).astype(float))
            rms.count = SETTLED
    sums, returns = dict[int, float](), []
    for episode, reward in zip(data.episode.tolist(), data.reward.tolist(), strict=True):
        sums[episode] = normalizer.gamma * sums.get(episode, 0.0) + reward
        returns.append(sums[episode])
    if np.ptp(returns):
        normalizer.ret_rms.update(np.array(returns))
        normalizer.ret_rms.count = SETTLED
    return float(normalizer.ret_rms.var + normalizer.epsilon) ** -0.5 if normalizer.norm_reward else 1.0


def fill_replay(model: OffPolicyAlgorithm, data: Transitions) -> None:
    """Add the episodes in order, with a stretch of them for each environment, as n-step returns need."""
    buffer, order = model.replay_buffer, data.episode.argsort(stable=True)
    assert buffer is not None
    if len(data) < buffer.n_envs:
        return
    data = data[order[len(data) % buffer.n_envs :]]
    steps, layout = np.arange(len(data)).reshape(buffer.n_envs, -1).T, data.spaces.layout
    obs, following = (_arrays(observations(model, x, layout, normalized=False)) for x in (data.obs, data.next_obs))
    action, reward, terminated = data.action.numpy(), data.reward.numpy(), data.terminated.numpy()
    if isinstance(model.action_space, spaces.Box):
        action = model.policy.scale_action(action.reshape(-1, *model.action_space.shape))
    cut = np.r_[data.episode.diff().numpy() != 0, True]
    cut[steps[-1]] = True
    cut &= ~terminated & getattr(buffer, "handle_timeout_termination", False)
    done = terminated | cut
    for rows in steps:
        infos = [{"TimeLimit.truncated": flag} for flag in cut[rows]]
        buffer.add(take(obs, rows), take(following, rows), action[rows], reward[rows], done[rows], infos)


def _arrays(obs: Any) -> Any:
    return obs.cpu().numpy() if isinstance(obs, torch.Tensor) else {key: _arrays(part) for key, part in obs.items()}

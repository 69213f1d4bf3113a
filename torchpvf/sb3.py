"""A features extractor for Stable-Baselines3."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.data.layout import layout_of, layout_width


class BasisExtractor(BaseFeaturesExtractor):
    """Puts a fitted basis in front of a policy. The basis is copied, and never changes in training.

    Args:
        normalize_images: As given to the policy, which by default divides images by 255.

    Example::

        PPO("MlpPolicy", env, policy_kwargs={"features_extractor_class": BasisExtractor,
                                             "features_extractor_kwargs": {"basis": basis}})
    """

    def __init__(self, observation_space: spaces.Space[Any], basis: Basis, normalize_images: bool = True) -> None:
        basis.require_fitted()
        basis.check_width(layout_width(layout_of(observation_space)))
        super().__init__(observation_space, basis.num_features)
        self.basis = copy.deepcopy(basis)  # DQN would share one module with its target network
        self.normalize_images = normalize_images

    def forward(self, observations: Any) -> Tensor:
        return self.basis(self._undo_preprocessing(observations, self._observation_space).float())  # type: ignore[no-any-return, unused-ignore]

    def _undo_preprocessing(self, obs: Any, space: spaces.Space[Any]) -> Tensor:
        """The flat observations ``(n, width)`` that the basis was fitted on."""
        if isinstance(space, spaces.Dict):
            return torch.cat([self._undo_preprocessing(obs[key], part).float() for key, part in space.items()], 1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.tolist()
            return torch.stack([part.argmax(1) for part in obs.flatten(1).split(sizes, 1)], 1)
        if is_image_space(space):
            obs = (obs * 255).round() if self.normalize_images else obs
            if obs.shape[1:] != self.basis.obs_shape:  # the channels were moved to the front
                obs = obs.permute(0, 2, 3, 1)
        return obs.flatten(1)  # type: ignore[no-any-return, unused-ignore]

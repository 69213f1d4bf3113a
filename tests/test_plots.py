from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from torchpvf import plots
from torchpvf.data.spaces import Spaces


@pytest.mark.parametrize(("width", "panels"), [(1, 1), (2, 2), (8, 4)])
def test_a_continuous_policy_has_a_colour_map_for_each_dimension(cartpole, width, panels):
    spaces = Spaces.of(gym.spaces.Box(-9, 9, (4,)), gym.spaces.Box(-3, 5, (width,)))
    agent = SimpleNamespace(spaces=spaces, act=lambda obs: obs[:, np.arange(width) % 4].numpy())
    where = plots.StateMap(cartpole)
    maps = [axes for axes in plots.actions(agent, where).axes if axes.get_title()]
    assert len(maps) == panels
    for place, axes in enumerate(maps):
        (dots,) = axes.collections
        np.testing.assert_array_equal(dots.get_array(), where.states[:, place % 4])
        assert dots.get_clim() == (-3, 5)
        assert f"obs[{place % 4}]" in (axes.get_xlabel(), axes.get_ylabel())

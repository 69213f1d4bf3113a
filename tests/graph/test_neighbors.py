import numpy as np
import pytest
import torch

from torchpvf.graph.neighbors import Locator


@pytest.mark.parametrize("seed", range(16))
def test_extending_a_table_equals_searching_anew(seed):
    rng = np.random.default_rng(seed)
    old, added, width = 300, rng.choice([1, 3, 30, 140]), rng.choice([1, 2, 4, 15])
    points = rng.standard_normal((old + added, width))
    if seed % 2:  # all the new points crowd around one old one
        points[old:] = points[0] + points[old:] / 100
    if seed % 4 == 2:  # ties
        points = points.round()
    points = torch.from_numpy(points)
    distances, table = Locator(points).extend_nearest(Locator(points[:old]).own_nearest(12)[1])
    everything = (points[:, None] - points).square().sum(2)
    torch.testing.assert_close(distances, everything.sort(1).values[:, :12])
    torch.testing.assert_close(distances, everything.gather(1, table))
    assert table.sort(1).values.diff().all(), "no neighbour is listed twice"

import numpy as np
import pytest
import torch

from tests.helpers import uniform
from torchpvf.graph.landmarks import choose_landmarks, farthest_points
from torchpvf.graph.scaling import fit_scaling, metric_from_gradients, stretching


def test_farthest_points_on_a_line():
    assert farthest_points(torch.arange(9.0).double()[:, None], 5).tolist() == [0, 8, 4, 2, 6]


@pytest.mark.parametrize("count", [40, 1_500])
def test_farthest_and_kmeans_cover_better_than_random(count):
    points, gaps = uniform(6_000, 2), {}
    for sampling in ("farthest", "kmeans", "random"):
        landmarks = choose_landmarks(points, points, count, sampling, np.random.default_rng(0))
        assert len(landmarks.unique(dim=0)) == count
        gaps[sampling] = torch.cdist(points, landmarks).amin(1)
    assert gaps["farthest"].max() < 0.7 * gaps["random"].max()
    assert gaps["kmeans"].square().mean() < gaps["farthest"].square().mean()


def test_robust_scale_ignores_outliers_and_guards_flags():
    states = torch.stack([torch.linspace(0, 1, 1001), torch.zeros(1001), torch.full((1001,), 7.0)], 1).double()
    states[-1, :2] = torch.tensor([1e9, 1])
    center, factor = fit_scaling(states, "robust")
    assert center.tolist() == pytest.approx([0.5, 0, 7])
    assert factor.tolist() == pytest.approx([1 / 0.34, 1001 / 1000**0.5, 0], rel=1e-5)


def test_metric_stretches_what_matters_and_keeps_the_rest():
    gradients = torch.zeros(50, 2, 3, dtype=torch.float64)
    gradients[..., 1] = uniform(50, 2)
    lengths = stretching(metric_from_gradients(gradients)).diagonal()
    assert lengths[1] > 2 * lengths[0] > 0

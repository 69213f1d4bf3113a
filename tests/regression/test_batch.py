"""A batch's sums, on rows few enough to add up by hand."""

import pytest
import torch

import torchpvf as pvf
from torchpvf.regression.batch import Batch


@pytest.fixture
def batch():
    """State 0 is left twice, for 1. The last row leaves 1, and ends in 0 with a mask that means nothing."""
    masks = {"mask": [[1, 0], [1, 0], [0, 1]], "next_mask": [[0, 1], [0, 1], [1, 1]]}
    data = pvf.Transitions([0, 0, 1], [0, 0, 1], [1, 2, 6], [1, 1, 0], [0, 0, 1], **masks)
    return Batch(pvf.OneHotBasis(2).fit(data), data, torch.float64)


def test_the_mask_after_an_ending_allows_nothing(batch):
    assert batch.allowed.tolist() == [[True, False], [False, True]]


def test_reweighting_keeps_the_total_that_penalties_count_against(batch):
    other = batch.reweighted(torch.tensor([10.0, 10.0, 40.0]).double())
    assert other.counts.tolist() == [[1, 0], [0, 2]]
    assert other.mean(other.reward).item() == pytest.approx(4.5)


def test_a_policy_change_after_an_ending_does_not_count(batch):
    assert batch.policy_change(torch.tensor([0, 0]), torch.tensor([1, 1])) == pytest.approx(2 / 3)


def test_means_by_state(batch):
    assert batch.by_state(batch.reward[:, None]).tolist() == [[1.5], [6]]

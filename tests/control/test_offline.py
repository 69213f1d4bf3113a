"""Learning from narrow logs, where the controller that made them is the one to beat."""

import numpy as np
import pytest
import torch

import torchpvf as pvf
from torchpvf.control.imitation import logged_values
from torchpvf.data.sampling import with_rare_rewards
from torchpvf.regression import features


@pytest.mark.filterwarnings("ignore:found nothing to learn from")
def test_an_expert_who_never_fell_is_imitated():
    """Every reward is 1, so the Q-values alone say nothing."""
    log = pvf.collect("CartPole-v1", 1_000, policy=lambda obs: int(obs[2] + 0.4 * obs[3] > 0), seed=0)
    agent = pvf.train(data=log, basis=pvf.SpectralBasis(40), head=pvf.LSPIHead(0.9))
    assert pvf.evaluate(agent, "CartPole-v1", 4, seed=1, max_episode_steps=100).returns.mean() == 100


def test_a_skilled_controller_is_not_imitated_against_the_users_discount():
    """It mostly waits three steps for 4, where ``gamma=0.5`` prefers 1 at once."""
    rng, rows = np.random.default_rng(0), []
    for x, waits in zip(rng.random(150), rng.random(150) < 0.8, strict=True):
        rows.append([x, waits, 1 - waits, x + 2, not waits])
        rows += [[x + at, rng.random() < 0.8, 4 * (at == 6), x + at + 2, at == 6] for at in (2, 4, 6) if waits]
    x, action, reward, after, ended = np.array(rows).T
    log = pvf.Transitions(x[:, None], action.astype(int), reward, after[:, None], ended)
    agent = pvf.train(log, basis=pvf.SpectralBasis(20), head=pvf.LSPIHead(0.5))
    assert agent.act([[0.2], [0.5], [0.8]]).tolist() == [0, 0, 0]


def test_continuous_actions_stay_where_the_log_has_been():
    """More pays more as far as the log shows, which is up to ``x + 0.1``."""
    rng = np.random.default_rng(0)
    x, after = rng.uniform(-1, 1, (2, 1_500, 1))
    action = x + rng.uniform(-0.1, 0.1, x.shape)
    log = pvf.Transitions(x, action, action - x, after, np.ones(len(x)))
    agent = pvf.train(log, head=pvf.ActorCriticHead(0.5, iterations=8, model_updates=100, horizon=2))
    extra = (agent.act(x) - x)[x[:, 0] < 0.8]
    assert 0.03 < extra.mean() < 0.2 and extra.max() < 0.3


def test_training_needs_an_environment_or_a_log():
    with pytest.raises(ValueError, match="read_transitions reads a file"):
        pvf.train(data="log.csv")


def test_logged_values_follow_interleaved_episodes():
    zeros = np.zeros(4, int)
    log = pvf.Transitions(zeros, zeros, [1, 2, 4, 8], zeros, [0, 0, 1, 1], episode=[0, 1, 0, 1])
    assert torch.equal(logged_values(log, 0.5), torch.tensor([3.0, 6, 4, 8]).double())


def test_a_small_sample_keeps_the_way_to_rare_rewards_and_endings():
    x = np.arange(50_000.0)
    log = pvf.Transitions(x[:, None], np.zeros(len(x), int), x == 777, x[:, None] + 1, x == 40_001)
    sample = with_rare_rewards(log, 1_000, np.random.default_rng(0))
    assert {*range(740, 778), *range(39_960, 40_002)} <= set(sample.obs[:, 0].tolist())
    assert 1_000 <= len(sample) <= 1_110


@pytest.mark.parametrize(("sketch_rows", "error"), [(1_000, 1e-9), (10, 0.25)])
def test_leverage_of_many_rows_is_near_the_exact_one(monkeypatch, sketch_rows, error):
    monkeypatch.setattr(features, "SKETCH_ROWS", sketch_rows)
    rows = torch.from_numpy(np.random.default_rng(0).normal(size=(600, 300)))
    matrices = [(rows.T @ rows).inverse(), torch.eye(300).double()]
    ratio = features.Features.of(rows).quadratic(matrices) / torch.stack(
        [(rows @ m * rows).sum(1) for m in matrices], 1
    )
    assert (ratio - 1).square().mean(0).sqrt().max() < error

"""Learning from narrow logs, where the controller that made them is the one to beat."""

import numpy as np
import torch

import torchpvf as pvf
from torchpvf.control.diagnostics import assess
from torchpvf.control.imitation import logged_values


def test_an_expert_who_never_fell_is_imitated():
    """Every reward is 1, so the Q-values alone say nothing."""
    log = pvf.collect("CartPole-v1", 1_000, policy=lambda obs: int(obs[2] + 0.4 * obs[3] > 0), seed=0)
    agent = pvf.train(log, basis=pvf.SpectralBasis(40), head=pvf.LSPIHead(0.9))
    assert pvf.evaluate(agent, "CartPole-v1", 4, seed=1, max_episode_steps=100).returns.mean() == 100


def test_continuous_actions_stay_where_the_log_has_been():
    """More pays more as far as the log shows, which is up to ``x + 0.1``."""
    rng = np.random.default_rng(0)
    x, after = rng.uniform(-1, 1, (2, 3_300, 1))
    action = x + rng.uniform(-0.1, 0.1, x.shape)
    log = pvf.Transitions(x, action, action - x, after, np.ones(len(x)))
    agent = pvf.train(log, head=pvf.ActorCriticHead(0.5, iterations=8, model_updates=100, horizon=2))
    extra = (agent.act(x) - x)[x[:, 0] < 0.8]
    assert 0.03 < extra.mean() < 0.2 and extra.max() < 0.3
    report = assess(agent, log)
    assert report["estimate"] > report["logged_return"]


def test_logged_values_follow_interleaved_episodes():
    zeros = np.zeros(4, int)
    log = pvf.Transitions(zeros, zeros, [1, 2, 4, 8], zeros, [0, 0, 1, 1], episode=[0, 1, 0, 1])
    assert torch.equal(logged_values(log, 0.5), torch.tensor([3.0, 6, 4, 8]).double())

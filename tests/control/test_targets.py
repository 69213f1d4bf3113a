"""The mathematics, against answers worked out by hand."""

import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import exact_data
from torchpvf.control.diagnostics import assess, bellman_error
from torchpvf.control.policies import Fixed, Greedy
from torchpvf.control.solution import Problem
from torchpvf.control.targets import lambda_returns, lstdq, pessimism, td_errors
from torchpvf.envs.chains import chain


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    ("decay", "expected"),
    [((0, 0, 0, 0), [6, 12, 4, 28]), ((1, 1, 1, 1), [3, 4, 4, 28]), ((0.5, 0.5, 1, 1), [5.5, 8, 4, 28])],
)
def test_lambda_returns(decay, expected):
    """Rows 0, 1 and 2 are an episode that terminates. Row 3 breaks off."""
    reward, discount, following = tensor(1, 2, 4, 8), tensor(0.5, 0.5, 0, 0.5), tensor(10, 20, 30, 40)
    returns = lambda_returns(reward, discount, following, tensor(*decay), torch.tensor([1, 2, -1, -1]), 4)
    assert returns.tolist() == expected


def test_td_errors_pessimism_and_lstdq():
    assert td_errors(tensor(1, 1), tensor(0.5, 0), tensor(4, 4), tensor(2, 2)).tolist() == [1, -1]
    assert pessimism(tensor(10, 10, 10, 1), tensor(0, 0.25, 1, 1), tensor(2)).tolist() == [0, 2, 8, 0]
    swap = tensor([0, 1], [1, 0])  # two states that lead to each other; the first pays 3
    assert lstdq(torch.eye(2).double(), swap, tensor(3, 0), 0.5, 0).tolist() == pytest.approx([4, 2])
    assert lstdq(torch.eye(2).double(), 0 * swap, tensor(3, 0), 0.5, 2).tolist() == pytest.approx([1, 0])


def test_greedy_keeps_to_the_allowed_actions():
    q, policy = tensor([9, 4, 2], [1, 2, 6]), Greedy(torch.tensor([[False, True, True], [False] * 3]))
    assert policy.actions(q).tolist() == [1, 2]
    assert policy.values(q, softness=0.5).tolist() == [3.5, 4.5]


@pytest.mark.parametrize(
    "head",
    [pvf.LSPIHead(), pvf.LSPIHead(solver="exact"), pvf.LSPIHead(ridge=1e-5), pvf.QLearningHead(num_updates=600)],
    ids=["table", "exact", "damped", "q-learning"],
)
def test_every_solver_evaluates_a_given_policy(head):
    mdp, left = chain(4), np.zeros(4, int)
    data = exact_data(mdp)
    basis = pvf.OneHotBasis(4).fit(data)
    head.fit(Problem(head.batch(basis, data), Fixed(torch.zeros(4).long()), 0.5))
    np.testing.assert_allclose(head(basis(np.arange(4)))[:, 0], mdp.policy_values(left, 0.5), atol=0.03)


def values_of_three_steps(actions, **options):
    """Q along a path that pays 0, 0 and then 8, after one backup from Q-values of 2 for action 0 and 0 for action 1."""
    obs = np.array([[0.5], [1.5], [2.5], [9.5], [10.5]])
    data = pvf.Transitions(obs, [*actions, 0, 1], [0, 0, 8, -9, -9], obs + np.c_[[1, 1, 1, 5, 5]], [0, 0, 1, 1, 1])
    plain = {"ridge": 1e-4, "advantage_ridge": 1e-4, "softness": 0, "caution": 0, "action_caution": 0}
    head = pvf.LSPIHead(max_iterations=1, **plain | options)
    basis = pvf.FourierBasis(12).fit(data)
    batch = head.batch(basis, data)
    head.fit(Problem(batch, Greedy(), 0.5, tensor(2, 0).expand(len(batch.states), 2)))
    return head(basis(obs[:3]))[range(3), actions].tolist()


@pytest.mark.parametrize(
    ("actions", "options", "expected"),
    [
        ([0, 0, 0], {"trace_decay": 0}, [1, 1, 8]),
        ([0, 0, 0], {"trace_decay": 0, "softness": 0.5}, [0.75, 0.75, 8]),
        ([0, 0, 0], {"trace_decay": 1, "trace_cut": 1}, [2, 4, 8]),
        ([0, 0, 1], {"trace_decay": 1, "trace_cut": 0}, [2, 4, 8]),
        ([0, 0, 1], {"trace_decay": 1, "trace_cut": 0.5}, [1.25, 2.5, 8]),
        ([0, 1, 0], {"trace_decay": 1, "trace_cut": 1}, [1, 4, 8]),
    ],
)
def test_one_backup_obeys_its_options(actions, options, expected):
    assert values_of_three_steps(actions, **options) == pytest.approx(expected, abs=0.01)


def test_diagnostics_judge_a_twin_on_rows_that_it_has_not_seen():
    """One state that leads to itself. The usual action pays 1, or 4 in a tenth of the rows, and the other 1 less."""
    zeros, rich = np.zeros(1_000, int), np.arange(1_000) // 4 % 10 == 9
    action = np.arange(1_000) % 4 == 0
    data = pvf.Transitions(zeros, action, 1 + 3 * rich - 1 * action, zeros, zeros)
    agent = pvf.LinearAgent(pvf.OneHotBasis(1), pvf.LSPIHead(0.5)).fit(data)
    expected = {"held_out_bellman_error": 0.9, "coverage": 1, "agreement": 0.75, "estimate": 2.6, "logged_return": 2.1}
    assert {name: assess(agent, data)[name] for name in expected} == pytest.approx(expected, rel=0.25)
    assert bellman_error(agent, data) == pytest.approx(agent.head.report.bellman_error) == pytest.approx(0.9, abs=0.01)

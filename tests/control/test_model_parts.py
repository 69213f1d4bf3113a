"""The parts of learning in a model, against known answers."""

import math

import numpy as np
import pytest
import torch

import torchpvf as pvf
from tests.helpers import uniform
from torchpvf import defaults
from torchpvf.bases.span import KernelSpan, Span
from torchpvf.control import bonuses
from torchpvf.control.squashing import Argmax
from torchpvf.graph.coordinates import Coordinates, find_periods
from torchpvf.models.dynamics import Dynamics, Steps
from torchpvf.models.network import Network


def fitted_model(obs, action, reward, next_obs, terminated=None, updates=300):
    terminated = torch.zeros(len(obs), dtype=torch.bool) if terminated is None else terminated
    model = Dynamics(defaults.Modelling())
    steps = Steps(obs, action, reward, next_obs, terminated, torch.arange(len(obs)) // 50)
    model.fit(steps, updates, torch.Generator().manual_seed(0))
    return model


def test_the_written_out_gradients_are_autograds():
    network, x, slope = Network([3, 5, 4, 2], np.random.default_rng(0)), uniform(7, 3).float(), uniform(7, 2).float()
    network(x, tape := [])
    ours = network.gradients(tape, slope)
    weights = [weight.requires_grad_() for weight in network.weights]
    theirs = torch.autograd.grad((network(x) * slope).sum(), weights)
    torch.testing.assert_close(ours, list(theirs))


def test_the_fast_span_has_the_basis_values_and_gradients():
    states = 10 * uniform(300, 3).double()
    coordinates = Coordinates.fit(states, {1: 2 * math.pi})
    basis = pvf.KernelSpectralBasis(num_landmarks=40).fit(
        states[:200], coordinates=Coordinates.fit(states[:99], {1: 2 * math.pi})
    )
    weight, found = (uniform(basis.num_features + 1, 2, seed=1).double() - 0.5), []
    for span in (Span(basis, coordinates), KernelSpan(basis, coordinates)):
        span.use(weight)
        scaled = coordinates.scale(states[200:]).float().requires_grad_()
        output = span(scaled)
        found.append([output, *torch.autograd.grad(output.square().sum(), scaled), span.seen() @ span.unfold.float()])
    for plain, fast in zip(*found, strict=True):
        assert (plain - fast).norm() < 2e-3 * plain.norm()


def test_the_kernel_basis_has_a_circles_harmonics():
    angle = torch.linspace(0, 2 * math.pi, 401).double()[:-1]
    circle = torch.stack([angle.cos(), angle.sin()], 1)
    features = pvf.KernelSpectralBasis(num_landmarks=100).fit(circle)(circle)
    for order in (1, 2):
        pair, wave = features[:, 2 * order - 1 : 2 * order + 1], (order * angle).cos()[:, None]
        assert (pair @ torch.linalg.lstsq(pair, wave).solution - wave).norm() < 0.1 * wave.norm()


def test_the_kernel_basis_gives_no_spectral_distance():
    with pytest.raises(ValueError, match="not every feature"):
        pvf.spectral_distance(pvf.KernelSpectralBasis(num_landmarks=9).fit(uniform(50, 2)), [0.0, 0.0], [1.0, 1.0])


@pytest.mark.parametrize("turn", [2 * math.pi, 360.0])
def test_an_unwrapped_angle_is_found_and_a_speed_is_not(turn):
    angle, speed, action = ((uniform(2_000, 3).double() - 0.5) * torch.tensor([30, 30, 2])).T
    states = torch.stack([angle * turn / (2 * math.pi), speed], 1)
    moves = torch.stack([0.02 * speed * turn / (2 * math.pi), 0.3 * angle.sin() + 0.1 * action], 1)
    assert find_periods(states, action[:, None], moves) == {0: turn}
    moves[:, 0] = moves[:, 0].flip(0)  # it no longer integrates a rate
    assert find_periods(states, action[:, None], moves) == {}


def test_the_model_learns_moves_rewards_and_endings_in_any_units():
    x, action = (2 * uniform(1_000, 2).double() - 1).T
    after = x + 0.1 * (3 * x).sin() + 0.2 * action
    ended = after > 0.8
    obs, next_obs = (500 + 1e-3 * column[:, None] for column in (x, after))
    model = fitted_model(obs, action[:, None], torch.where(ended, 7.0, -after.square()), next_obs, ended)
    predicted = model.coordinates.unscale(model.step(model.states, model.actions)[0])
    assert (predicted - next_obs).abs().mean() < 1e-3 * 0.005
    reward, going = model.outcome(model.states, model.actions, model.next_states)
    assert ((going < 0.5) == ended).double().mean() > 0.98
    assert (reward - model.rewards).abs().median() * model.unit < 0.03


def test_a_runaway_is_cut_after_its_first_steps():
    reward = torch.cat([-torch.ones(20) - uniform(20), -(3.0 ** torch.arange(20))]).double()
    rows = torch.zeros(40, 1).double()
    steps = Steps(rows, rows, reward, rows, torch.zeros(40, dtype=torch.bool), torch.arange(40) // 20)
    assert steps.without_runaways().reward[20:].tolist() == [-1, -3, -9]
    assert len(steps._replace(reward=reward.clamp_min(-9)).without_runaways().reward) == 40


def test_novelty_is_highest_in_a_hole():
    visited = uniform(3_000, 2).float()
    visited = visited[(visited - 0.5).abs().amax(1) > 0.1]
    states = torch.cat([torch.full((1, 2), 0.55), visited[:20], torch.eye(2)])
    bonus = bonuses.novelty(visited, states, torch.Generator())
    assert bonus[0] > 3 * bonus[1:].max()


def test_a_rare_reward_becomes_a_hill_in_the_column_that_matters():
    obs = uniform(2_000, 3).double()
    rare = ((obs[:, 1] - 0.7).abs() < 0.02).double()
    model = fitted_model(obs, obs[:, :1] * 0, rare, obs, updates=1)
    places = torch.tensor([[0.5, 0.7, 0.5], [0.1, 0.7, 0.9], [0.5, 0.55, 0.5], [0.5, 0.3, 0.5]])
    top, aside, near, far = bonuses.rare_reward_shaping(model)(model.coordinates.scale(places).float()).tolist()
    assert aside == pytest.approx(top, rel=0.1) and top > 1.5 * near > 3 * far > 0
    assert bonuses.rare_reward_shaping(fitted_model(obs, obs[:, :1], obs[:, 1], obs, updates=1)) is None


def test_the_hill_ignores_what_the_lucky_episode_was_like_throughout():
    obs = uniform(2_000, 2).double()
    obs[1_000:1_200, 0] += 3
    rare = (obs[:, 0] > 2) & ((obs[:, 1] - 0.7).abs() < 0.02)
    model = fitted_model(obs, obs[:, :1] * 0, rare.double(), obs, updates=1)
    places = torch.tensor([[0.5, 0.7], [3.5, 0.3]])
    right_place, lucky_episode = bonuses.rare_reward_shaping(model)(model.coordinates.scale(places).float())
    assert right_place > lucky_episode


def test_argmax_acts_hard_and_is_pulled_towards_the_better_action():
    outputs = torch.tensor([[2.0, 0.0, 0.0]])
    torch.testing.assert_close(Argmax()(outputs), torch.tensor([[1.0, -1.0, -1.0]]))
    assert Argmax().pull(torch.tensor([[5.0, 6.0, 4.0]]), outputs).argsort().tolist() == [[2, 0, 1]]


def test_the_discount_follows_the_horizon_and_fades_with_goals():
    assert [defaults.discount(steps) for steps in (None, 50, 500, 10**6)] == pytest.approx([0.99, 0.95, 0.99, 0.995])
    assert defaults.discount(500, goals=1_000) == pytest.approx(0.999)


def test_a_large_log_does_not_freeze_the_policy():
    assert [defaults.step_share(rows, offline=True) for rows in (500, 12_500, 100_000)] == [1, 0.8, 0.5]
    assert defaults.step_share(100_000, offline=False) == 0.1

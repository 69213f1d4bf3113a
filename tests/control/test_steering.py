"""Going on from an agent or a log, watching and stopping a run, exploring, and masks."""

import copy
import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import torchpvf as pvf
from tests.helpers import scripted
from torchpvf.control.history import action_spread, promised_and_earned
from torchpvf.data.environments import EnvPool
from torchpvf.rpi import RPI


def agreement(agent, data):
    return (agent.act(data.obs) == data.action.numpy()).mean()


@pytest.mark.parametrize("how", ["fresh", "loaded", "parts"])
def test_training_goes_on_from_an_agent(how, cartpole_agent, tmp_path):
    agent, before = cartpole_agent, copy.deepcopy(cartpole_agent.state_dict())
    if how == "loaded":
        pvf.save(agent, tmp_path / "agent.pt")
        agent = pvf.load(tmp_path / "agent.pt")
    start = {"basis": agent.basis, "head": agent.head} if how == "parts" else {"agent": agent}
    after = pvf.train("CartPole-v1", 250, seed=1, **start)
    assert len(after.experience) == after.history[-1].steps == (1_750 if how == "fresh" else 250)
    assert agreement(agent, after.experience[-250:]) > 0.75
    old, new = (pvf.evaluate(one, "CartPole-v1", 8).returns.mean() for one in (agent, after))
    assert new > 0.8 * old > 100
    torch.testing.assert_close(cartpole_agent.state_dict(), before, atol=0, rtol=0)
    assert cartpole_agent.history[-1].steps == len(cartpole_agent.experience) == 1_500


@pytest.mark.parametrize("observations", [Box(0, 1, (1,)), Discrete(2)])
def test_an_agent_without_its_experience_is_a_prior_worth_those_rows(observations):
    def plant(best):
        return scripted(observations, Discrete(2), lambda state, action: (0, float(action == best), True))

    agent = pvf.train(plant(0), 1_000)
    agent.experience = None
    values = [pvf.train(plant(1), steps, agent=agent)(np.zeros((1, 1)))[0] for steps in (250, 1_000)]
    assert values[0].tolist() == pytest.approx([0.75, 0.25], abs=0.1)
    assert values[1].tolist() == pytest.approx([0, 1], abs=0.1)


def test_a_head_without_its_basis_is_not_dropped_in_silence(cartpole_agent):
    with pytest.warns(UserWarning, match="only its settings"):
        pvf.train("CartPole-v1", 250, head=cartpole_agent.head)
    with pytest.raises(ValueError, match="brings its own"):
        pvf.train("CartPole-v1", 250, head=pvf.LSPIHead(), agent=cartpole_agent)
    with pytest.raises(ValueError, match="the agent has observations"):
        pvf.train("Acrobot-v1", 250, agent=cartpole_agent)


def test_a_log_is_learned_from_before_the_first_step():
    log, greedy = pvf.collect("CartPole-v1", 1_500), pvf.Exploration(epsilon=0)
    agent = pvf.train("CartPole-v1", 250, data=log, exploration=greedy)
    assert [record.steps for record in agent.history] == [0, 250]
    assert len(agent.experience) == 1_750
    assert agent.experience[1_500:].terminated.sum() <= 3  # random actions would fall ten times


def test_a_log_of_continuous_actions_is_moved_to_the_bins():
    agent = pvf.train("Pendulum-v1", 250, data=pvf.collect("Pendulum-v1", 300), action_bins=3)
    assert agent.experience.action.unique().tolist() == [-2, 0, 2]


def test_a_callback_sees_each_round_and_stops_the_run():
    seen = []
    agent = pvf.train("CartPole-v1", seed=1, callback=lambda record: seen.append(record) or record.steps >= 500)
    assert seen == agent.history and [record.steps for record in seen] == [250, 500]
    assert seen[0].agent is agent and len(agent.experience) == 500
    assert seen[0].promised is None and seen[0].action_spread > 0.95
    assert seen[0].mean_return == seen[0].episode_length == pytest.approx(np.mean(seen[0].returns))
    assert seen[1].promised < 100 and 1 < seen[1].earned < 100 and 0 < seen[1].model_error < 1


def test_a_run_that_is_stopped_during_its_random_walk_still_has_a_policy():
    basis = pvf.SpectralBasis(edges="transitions", num_landmarks=30)
    assert pvf.train("CartPole-v1", basis=basis, callback=lambda _: True).act([0, 0, 0.1, 1]) in (0, 1)


def test_ctrl_c_keeps_the_last_finished_round(monkeypatch):
    expected, solve = pvf.train("CartPole-v1", callback=lambda record: record.steps >= 500), pvf.LSPIHead.solve

    def interrupted(head, problem):  # by now the basis has been fitted anew
        if problem.batch.size > 500:
            raise KeyboardInterrupt
        return solve(head, problem)

    monkeypatch.setattr(pvf.LSPIHead, "solve", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        agent = pvf.train("CartPole-v1")
    assert torch.equal(agent(agent.experience.obs), expected(expected.experience.obs))
    assert len(agent.history) == 2


@pytest.mark.parametrize("terminal", [False, True])
def test_the_progress_bar_stays_out_of_pipes(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    pvf.train("CartPole-v1", 100)
    assert ("/100" in stream.getvalue()) == terminal


def test_promised_against_earned_return():
    paid = pvf.Transitions([0, 1], [0, 0], [0, 4], [1, 2], [0, 1])
    agent = pvf.LinearAgent(pvf.OneHotBasis(3), pvf.LSPIHead(0.5)).fit(paid)  # values 2 and 4
    unpaid = pvf.Transitions([0, 1, 0], [0, 0, 0], [0, 0, 1], [1, 2, 1], [0, 1, 0])
    assert promised_and_earned(agent, unpaid) == pytest.approx((8 / 3, 1))
    assert action_spread(unpaid) == 0
    assert promised_and_earned(agent, pvf.Transitions([0], [0], [1], [1], [0], [1])) == pytest.approx((2, 3))


def test_the_values_really_used_are_recorded():
    loop = RPI(EnvPool("CartPole-v1"), 250, head=pvf.LSPIHead(ridge=0.5))
    loop.step()
    used = loop.settings()
    assert None not in used["head"].values()
    assert (used["head"]["ridge"], used["head"]["gamma"], used["explore"]["epsilon"]) == (0.5, 0.99, 0.18)


def test_importance_names_the_columns_and_puts_noise_last(tmp_path):
    rng = np.random.default_rng(0)
    obs, action = {name: rng.normal(size=1_000) for name in ("noise", "price", "demand")}, rng.integers(2, size=1_000)
    agent = pvf.train(pvf.Transitions(obs, action, action * (2 * obs["demand"] - obs["price"]), obs, np.ones(1_000)))
    pvf.save(agent, tmp_path / "agent.pt")
    for shares in (agent.importance(), pvf.load(tmp_path / "agent.pt").importance()):
        assert list(shares) == ["demand", "price", "noise"]
        assert sum(shares.values()) == pytest.approx(1) and shares["noise"] < 0.02


def test_the_agent_calls_its_parts_as_modules(cartpole_agent, cartpole):
    agent, calls = copy.deepcopy(cartpole_agent), []
    agent.basis.register_forward_hook(lambda *_: calls.append("basis"))
    agent.head.register_forward_hook(lambda *_: calls.append("head"))
    assert torch.equal(agent.value(cartpole.obs), cartpole_agent(cartpole.obs).amax(1))
    assert calls == ["basis", "head"]


@pytest.mark.parametrize("epsilon", [0, 0.5, 1])
def test_the_users_epsilon_is_the_share_of_random_actions(epsilon, cartpole_agent):
    exploration = pvf.Exploration(epsilon=epsilon, max_hold=1)
    data = pvf.train("CartPole-v1", 300, agent=cartpole_agent, exploration=exploration).experience[-300:]
    assert agreement(cartpole_agent, data) == pytest.approx(1 - epsilon / 2, abs=0.08 * bool(epsilon))


@pytest.mark.parametrize(("max_hold", "repeats"), [(1, 0.5), (8, 0.77)])
def test_random_actions_are_held(max_hold, repeats):
    exploration = pvf.Exploration(max_hold=max_hold, num_envs=1, round_steps=600)
    action = pvf.train("CartPole-v1", 600, exploration=exploration, basis=pvf.FourierBasis(2)).experience.action
    assert (action.diff() == 0).double().mean().item() == pytest.approx(repeats, abs=0.06)


@pytest.mark.parametrize(("novelty", "found"), [(None, True), (0, False)])
def test_novelty_finds_a_goal_past_a_small_reward(novelty, found):
    """Staying left pays a little, so there is something to learn from. The end is 30 moves to the right."""

    def step(state, action):
        return np.clip(state + 2 * action - 1, 0, 30), 0.1 * (state == 0), state == 30

    exploration = pvf.Exploration(novelty=novelty, max_hold=1, walk_length=60)
    with warnings.catch_warnings(action="ignore"):
        data = pvf.train(scripted(Box(0, 30, (1,)), Discrete(2), step), 1_750, exploration=exploration).experience
    assert data[250:].terminated.any() == found


def test_novelty_tries_the_actions_that_the_first_round_missed():
    env = scripted(Discrete(1), Discrete(200), lambda state, action: (0, action, True))
    agent = pvf.train(env, 1_500)
    assert (agent.head.report.missing_actions, agent.act(0)) == ([], 199)


def test_a_tables_novelty_does_not_return_to_what_the_round_has_tried():
    """A ring of 100 states, in which four actions of five stay. There are 500 actions to try, and one plan a round."""
    env = scripted(Discrete(100), Discrete(5), lambda state, action: ((state + (action == state % 5)) % 100, 0, False))
    exploration = pvf.Exploration(novelty=1, num_envs=1, max_hold=1, round_steps=400, walk_length=10_000)
    with warnings.catch_warnings(action="ignore"):
        data = pvf.train(env, 1_200, exploration=exploration).experience
    assert len((5 * data.obs[:, 0] + data.action).unique()) == 500


def test_a_single_copy_takes_turns_at_novelty_and_at_reward():
    env = scripted(Discrete(1), Discrete(2), lambda state, action: (0, action, True))
    exploration = pvf.Exploration(num_envs=1, epsilon=0, novelty=0.5, round_steps=50)
    greedy = pvf.train(env, 250, exploration=exploration).experience.action.view(5, 50).all(1)
    assert greedy[1:].sum() == 2


def test_a_tables_novelty_does_not_shun_endings():
    """Action 0 stays, and action 1 ends the episode, which looks like the end of all novelty but is not."""
    env = scripted(Discrete(1), Discrete(2), lambda state, action: (0, 0, action == 1))
    with warnings.catch_warnings(action="ignore"):
        data = pvf.train(env, 500, exploration=pvf.Exploration(novelty=1)).experience
    assert 0.4 < data.action[250:].double().mean() < 0.7


def test_the_users_epsilon_holds_for_a_tables_novelty_too():
    env = scripted(Discrete(1), Discrete(2), lambda state, action: (0, 0, False))
    with warnings.catch_warnings(action="ignore"):
        data = pvf.train(env, 750, exploration=pvf.Exploration(epsilon=1, max_hold=1, novelty=1, num_envs=1)).experience
    assert (data.action[250:].diff() == 0).double().mean().item() == pytest.approx(0.5, abs=0.07)


def test_taxi_with_its_mask_is_near_the_optimum():
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    agent = pvf.train(taxi, 6_000)
    assert agent.experience.mask[range(6_000), agent.experience.action].all()
    assert pvf.evaluate(agent, taxi, 50).returns.mean() > 7


@pytest.mark.parametrize(
    "head", [pvf.LSPIHead(0.5), pvf.LSPIHead(0.5, solver="exact"), pvf.QLearningHead(0.5, num_updates=300)], ids=repr
)
def test_solvers_do_not_count_on_a_forbidden_action(head):
    """Action 1 pays 8 and ends the episode, but it is allowed only in state 0, which nothing leads to."""
    obs, action, only = np.tile([0.5, 1.5], 200), np.tile([1, 0], 200), np.tile([[1, 1], [1, 0]], (200, 1))
    data = pvf.Transitions(obs, action, 1 + 7 * action, 1.5 + 0 * obs, action, mask=only, next_mask=[[1, 0]] * 400)
    agent = pvf.LinearAgent(pvf.PolynomialBasis(degree=1), head).fit(data)
    assert agent([1.5])[0].item() == pytest.approx(2, abs=0.15)
    assert agent.act([[0.5], [0.5]], mask=[[1, 1], [1, 0]]).tolist() == [1, 0]

"""Estimates of return, against known answers."""

import numpy as np
import pytest
import torch

import torchpvf as pvf
from torchpvf.cli import main
from torchpvf.estimation.dynamics import Coding, Member
from torchpvf.estimation.estimate import held_out
from torchpvf.estimation.returns import Discount, Steps


def drift_log(choose, episodes=60, length=25, seed=0):
    """``x' = 0.9 x + 0.5 u + noise``, paying ``-x²``, from ``x = ±2``."""
    rng, rows = np.random.default_rng(seed), []
    x = rng.choice([-2.0, 2.0], episodes)
    for step in range(length):
        u = choose(x, rng)
        after = 0.9 * x + 0.5 * u + rng.normal(0, 0.2, episodes)
        rows.append([x, u, -(x**2), after, np.full(episodes, step == length - 1)])
        x = after
    x, u, reward, after, last = np.transpose(rows, (1, 2, 0)).reshape(5, -1)
    return pvf.Transitions({"level": x}, u[:, None], reward, {"level": after}, 0 * last, last)


def drift_return(gain, gamma):
    decay = (0.9 - 0.5 * gain) ** 2
    return -(4 + 0.04 * gamma / (1 - gamma)) / (1 - gamma * decay)


@pytest.fixture(scope="module")
def drift():
    return drift_log(lambda x, rng: -0.4 * x + rng.uniform(-1, 1, len(x)))


def bandit(rng, states, arms, size, means):
    state, arm = rng.integers(states, size=size), rng.integers(arms, size=size)
    names = {"who": np.char.add("s", state.astype(str))}
    return pvf.Transitions(names, arm, rng.normal(means(state, arm)), names, np.ones(size))


@pytest.mark.parametrize("gain", [0.1, 0.4, 0.8])
def test_continuous_actions_in_a_noisy_process(drift, gain):
    estimate = pvf.estimate_return(lambda row: -gain * row["level"], drift, gamma=0.9)
    low, high = estimate.interval
    assert estimate.supported and estimate.reason is None
    assert low < drift_return(gain, 0.9) < high < low + 0.3 * abs(estimate.value)


def test_a_policy_that_leaves_the_data_is_flagged(drift):
    estimate = pvf.estimate_return(lambda obs: 0.5 * obs[0], drift, gamma=0.9)
    assert not estimate.supported and "leaves the data" in str(estimate)
    assert estimate.value < 3 * estimate.logged < 0


def test_a_log_that_was_changed_gets_a_new_model():
    log = drift_log(lambda x, rng: rng.uniform(-1, 1, len(x)), 8, 5)
    before = pvf.estimate_return(lambda obs: 0.0, log, horizon=1)
    log.reward += 100
    assert pvf.estimate_return(lambda obs: 0.0, log, horizon=1).value == pytest.approx(before.value + 100, abs=0.01)
    assert "too few" in before.reason


def test_a_fall_that_the_log_never_shows_is_not_taken_for_safety():
    log = pvf.collect("CartPole-v1", 600, policy=lambda obs: int(obs[2] + 0.4 * obs[3] > 0), epsilon=0.1, seed=0)
    estimate = pvf.estimate_return(lambda obs: 1, log, gamma=0.95)
    assert not log.terminated.any() and not estimate.supported
    assert estimate.interval[0] < 7.5 and estimate.value < 10 < estimate.logged


def test_intervals_of_a_table_cover_nine_times_in_ten():
    covered, rng = [], np.random.default_rng(0)
    for _ in range(60):
        log = bandit(rng, 5, 3, 600, lambda state, arm: state + 2 * arm)
        low, high = pvf.estimate_return(lambda obs: 1, log).interval
        covered.append(low < 4 < high < low + 0.4)
    assert 0.8 <= np.mean(covered) < 1


def test_random_policies_and_horizons_on_a_table():
    zeros, rng = np.zeros(400, int), np.random.default_rng(0)
    log = pvf.Transitions(zeros, np.arange(400) % 2, np.arange(400) % 2, zeros, zeros, np.arange(400) % 4 == 3)
    assert pvf.estimate_return(lambda obs: int(rng.random() < 0.3), log, gamma=0.9).value == pytest.approx(3, abs=0.3)
    assert pvf.estimate_return(lambda obs: 1, log, gamma=0.5, horizon=2).value == pytest.approx(1.5)
    assert pvf.estimate_return(lambda obs: 1, log, gamma=1).value == pytest.approx(4)
    unknown = pvf.estimate_return(lambda obs: 7, log, gamma=0.9)
    assert (unknown.value, unknown.supported) == (0, False)


def test_an_agent_is_not_credited_with_the_luck_of_its_own_log(tmp_path):
    """No arm is better than another."""
    log, other = (bandit(np.random.default_rng(seed), 40, 6, 2_400, lambda state, arm: 0 * arm) for seed in (0, 1))
    pvf.save(pvf.train(log), tmp_path / "agent.pt")
    agent = pvf.load(tmp_path / "agent.pt")
    own, fresh = pvf.estimate_return(agent, log), pvf.estimate_return(agent, other)
    assert "luck" in own.reason and own.interval[0] < 0 and own.value < 0.12
    assert fresh.supported and abs(fresh.value) < 0.12


def test_learning_from_a_table_does_not_chase_luck():
    """The usual arm is the best by 0.5, and each of the others is tried about twice in a state."""
    rng = np.random.default_rng(0)
    state, arm = rng.integers(50, size=5_000), np.where(rng.random(5_000) < 0.8, 0, rng.integers(10, size=5_000))
    names = {"who": np.char.add("s", state.astype(str))}
    agent = pvf.train(pvf.Transitions(names, arm, rng.normal(0.5 * (arm == 0)), names, np.ones(5_000)))
    assert np.mean(agent.act(names) == 0) > 0.85


def test_episodes_that_were_cut_short_go_on_as_the_others_did():
    steps = Steps(np.array([0, 0, 1]), np.array([0, 1, 0]), np.array([1.0, 8.0, 3.0]), np.array([False, True, False]))
    assert steps.returns(Discount(0.5)).tolist() == [5, 7]


def test_a_process_that_never_ends_is_held_out_by_stretches():
    x = np.arange(3_001.0)[:, None] / 7
    rest, held, starts = held_out(pvf.Transitions(x[:-1], np.zeros(3_000, int), x[1:], x[1:], np.zeros(3_000)), 0.9)
    assert starts == "anywhere" and len(rest) + len(held) == 3_000 and not np.isin(held.obs, rest.obs).any()
    assert len(held.episode.unique()) == pytest.approx(1_000 / 19, abs=1)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (lambda obs: np.nan, {}, "NaN"),
        (lambda obs: [0, 0], {}, "returned"),
        (lambda row: row["depth"], {}, "the log has"),
        (lambda obs: 0.0, {"gamma": 1.5}, "gamma"),
        (lambda obs: 0.0, {"gamma": 0.999999}, "horizon"),
        (None, {}, "policy must be"),
    ],
)
def test_mistakes_are_named(drift, policy, options, message):
    with pytest.raises(ValueError, match=message):
        pvf.estimate_return(policy, drift, **options)


def test_the_command_line_leads_with_the_estimate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pvf.collect("FrozenLake-v1", 20_000, env_kwargs={"is_slippery": False}, seed=0).save("log.npz")
    assert main(["train", "--data", "log.npz", "--head.gamma", "0.9"]) == 0
    assert capsys.readouterr().out.startswith("Estimate:     0.590")
    assert main(["estimate", "logs/log/version_0", "--data", "log.npz", "--gamma", "0.5"]) == 0
    assert capsys.readouterr().out.startswith("Estimate: 0.031")


def test_a_column_of_slow_noise_is_not_learned_by_heart():
    rng = np.random.default_rng(0)
    obs = np.stack([np.convolve(x, 0.9 ** np.arange(60))[:801] for x in rng.normal(size=(2, 801))], 1)
    log = pvf.Transitions(obs[:-1], rng.uniform(-1, 1, (800, 1)), obs[1:, 0], obs[1:], np.zeros(800))
    coding, rows = Coding(log), torch.arange(800)
    member = Member(coding, rows[:500], 0.0, rng)
    after = member.step(log.obs.double(), coding.steps.action, like=0 * rows)[0]  # all with the same noise
    assert (after - 0.9 * log.obs).std(0).max() < 0.22

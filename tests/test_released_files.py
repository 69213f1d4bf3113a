"""Files that commit f8c2182 wrote, in format 1, open whole. ``expected.npz`` holds what that commit computed."""

import shutil
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import torchpvf as pvf
from tests.helpers import ROOT
from torchpvf.cli import main

PICKLED = "spectral normalized neighbor_table transition_edges wavelet neural rbf polynomial tabular".split()  # noqa: SIM905
OTHERS = "combinatorial beltrami directed learned_metric encoder fourier one_hot q_learning binned_actions".split()  # noqa: SIM905
RUNS = ["run_binned", "run_default_bins", "run_offline"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / "format_1.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def expected(files):
    with np.load(files / "expected.npz") as arrays:
        return dict(arrays)


def load(files, name):
    encoder = nn.Sequential(nn.Linear(4, 5), nn.Tanh()) if name == "encoder" else None
    return pvf.load(files / (f"{name}/agent.pt" if name in RUNS else f"{name}.pt"), encoder=encoder)


def check_basis(basis, name, expected):
    tolerance = 1e-3 if name in ("neural", "encoder") else 1e-8  # a network works in float32
    features = basis(torch.tensor(expected[f"{name}/obs"]))
    np.testing.assert_allclose(features, expected[f"{name}/features"], atol=tolerance)


def check_agent(agent, name, expected):
    obs, actions = expected[f"{name}/obs"], expected[f"{name}/action"]
    check_basis(agent.basis, name, expected)
    np.testing.assert_allclose(agent(torch.tensor(obs)), expected[f"{name}/q"], rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(agent.act(obs), actions)
    if obs.shape[1] > 1:
        np.testing.assert_array_equal([agent.act(row) for row in obs], actions)


@pytest.mark.parametrize("name", [*PICKLED, *OTHERS, "dict_observations", *RUNS])
def test_an_agent_gives_the_same_features_values_and_actions(name, files, expected, tmp_path):
    agent = load(files, name)
    check_agent(agent, name, expected)
    pvf.save(agent, tmp_path / "again.pt")
    check_agent(pvf.load(tmp_path / "again.pt", encoder=getattr(agent.basis, "encoder", None)), name, expected)


def test_settings_and_reports_are_kept(files):
    agent = load(files, "q_learning")
    assert "num_features=6" in repr(agent.basis) and "num_updates=100" in repr(agent.head)
    assert (agent.head.gamma, agent.head.report.iterations) == (0.9, 100)


def test_dict_observations_are_taken_by_key(files, expected):
    agent, rows = load(files, "dict_observations"), expected["dict_observations/obs"][:22]
    actions = [agent.act({"side": int(row[4]), "cart": row[2:4], "pole": row[:2]}) for row in rows]
    assert actions == expected["dict_observations/action"][:22].tolist()


def test_a_basis_opens_and_takes_more_landmarks(files, expected):
    basis = pvf.load(files / "basis.pt")
    check_basis(basis, "spectral", expected)
    assert len(basis.add_landmarks(np.ones((1, 4))).landmarks) == 17


@pytest.mark.parametrize("name", PICKLED)
def test_a_pickled_basis_and_its_state_dict_open(name, files, expected):
    basis = torch.load(files / "pickled_bases.pkl", weights_only=False)[name]
    check_basis(basis, name, expected)
    state = torch.load(files / f"{name}.pt")["state"]
    fresh = type(basis)()
    fresh.load_state_dict({key[6:]: value for key, value in state.items() if key.startswith("basis.")})
    check_basis(fresh, name, expected)
    assert repr(fresh) == repr(basis)


def test_a_stable_baselines_model_opens(files, expected):
    policy = pytest.importorskip("stable_baselines3").PPO.load(files / "ppo.zip", device="cpu").policy
    values = policy.predict_values(torch.tensor(expected["spectral/obs"]).float())
    np.testing.assert_allclose(values.detach(), expected["ppo/values"], atol=1e-5)


def test_transitions_with_binned_actions_keep_their_torques(files, expected):
    data = pvf.read_transitions(files / "binned_transitions.npz")
    for field in ("obs", "reward", "next_obs", "terminated", "truncated"):
        np.testing.assert_array_equal(getattr(data, field), expected[f"transitions/{field}"])
    np.testing.assert_array_equal(data.spaces.decode(data.action_index.numpy()), expected["transitions/action"])


@pytest.mark.parametrize(("name", "bins"), [("run_binned", 3), ("run_default_bins", 5)])
def test_an_online_run_resumes_with_its_bins(name, bins, files, tmp_path):
    folder = shutil.copytree(files / name, tmp_path / "run")
    before = pvf.read_transitions(folder / "transitions.npz")
    assert main(["train", "--resume", str(folder), "--total_steps", "500"]) == 0
    after = pvf.read_transitions(folder / "transitions.npz")
    assert len(after) == 500
    assert torch.equal(after.obs[:250], before.obs) and torch.equal(after.action[:250], before.action)
    assert pvf.load(folder / "agent.pt")(after.obs[0]).shape == (bins,)


def test_an_offline_run_resumes_to_the_same_agent(files, expected, tmp_path):
    folder = shutil.copytree(files / "run_offline", tmp_path / "run")
    (folder / "summary.json").unlink()  # as if it was killed just before its end
    assert main(["train", "--resume", str(folder)]) == 0
    assert (folder / "summary.json").exists()
    check_agent(pvf.load(folder / "agent.pt"), "run_offline", expected)

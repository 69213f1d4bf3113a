import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import torchpvf as pvf
from tests.helpers import ROOT, python
from torchpvf.cli import main


def test_agent_round_trip(cartpole_agent, cartpole, tmp_path):
    pvf.save(cartpole_agent, tmp_path / "agent.pt")
    loaded = pvf.load(tmp_path / "agent.pt")
    assert torch.equal(loaded(cartpole.obs), cartpole_agent(cartpole.obs))
    assert (loaded.head.report, loaded.spaces) == (cartpole_agent.head.report, cartpole_agent.spaces)
    assert torch.load(tmp_path / "agent.pt", weights_only=True)["version"] == 2


def test_a_failed_write_keeps_the_last_file(cartpole_agent, tmp_path, monkeypatch):
    def fail(content, file):
        file.write(b"half")
        raise OSError("disk full")

    pvf.save(cartpole_agent, tmp_path / "agent.pt")
    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(OSError, match="disk full"):
        pvf.save(cartpole_agent.basis, tmp_path / "agent.pt")
    assert isinstance(pvf.load(tmp_path / "agent.pt"), pvf.LinearAgent)
    assert [path.name for path in tmp_path.iterdir()] == ["agent.pt"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_files_are_refused_and_nothing_is_run(cartpole_agent, tmp_path):
    path = tmp_path / "agent.pt"
    pvf.save(cartpole_agent, path)
    whole, content = path.read_bytes(), torch.load(path)
    middle = max(zipfile.ZipFile(path).infolist(), key=lambda info: info.file_size).header_offset + 999
    for spoil, message in [
        (lambda: path.write_bytes(whole[:-100]), "cut short"),
        (lambda: path.write_bytes(whole[:middle] + bytes(8) + whole[middle + 8 :]), "damaged"),
        (lambda: torch.save({"weight": torch.ones(2)}, path), "not written by torchpvf"),
        (lambda: torch.save({**content, "state": Trap(tmp_path / "ran")}, path), "not a torchpvf file"),
        (lambda: torch.save({**content, "version": 3}, path), "newer format 3"),
        (lambda: torch.save({**content, "state": {}}, path), "damaged"),
    ]:
        spoil()
        with pytest.raises(ValueError, match=message):
            pvf.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("env", "basis"),
    [
        ("CartPole-v1", pvf.SpectralBasis()),
        ("Pendulum-v1", pvf.SpectralBasis(12, edges="knn", num_landmarks=1_600, operator="normalized")),
        ("FrozenLake-v1", pvf.TabularSpectralBasis()),
        ("CartPole-v1", pvf.FourierBasis(12)),
        ("CartPole-v1", pvf.NeuralLaplacianBasis(6, hidden_size=16, num_steps=2)),
    ],
    ids=["default", "knn", "tabular", "fourier", "neural"],
)
def test_onnx_picks_the_same_actions(env, basis, tmp_path):
    data = pvf.collect(env, 1_700).binned()
    agent = pvf.LinearAgent(basis, pvf.LSPIHead(max_iterations=9)).fit(data)
    pvf.export_onnx(agent, tmp_path / "agent.onnx")
    action, q = onnxruntime.InferenceSession(tmp_path / "agent.onnx").run(None, {"obs": data.obs.float().numpy()})
    np.testing.assert_allclose(q, agent(data.obs), rtol=1e-3, atol=1e-3)
    assert (action == agent.act(data.obs)).mean() > 0.995


@pytest.mark.parametrize(("env", "bins"), [("FrozenLake-v1", None), ("Pendulum-v1", 3)])
def test_onnx_gives_no_action_for_nan(env, bins, tmp_path):
    data = pvf.collect(env, 300, action_bins=bins)
    pvf.export_onnx(pvf.LinearAgent(pvf.FourierBasis(4) if bins else pvf.OneHotBasis()).fit(data), tmp_path / "a.onnx")
    obs = data.obs[:3].float().numpy().copy()
    obs[1:, 0] = np.nan, np.inf
    action, q = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"obs": obs})
    assert [gym.make(env).action_space.contains(one) for one in action] == [True, False, False]
    assert np.isnan(q).all(1).tolist() == [False, True, True]


def test_import_is_light():
    code = "import sys, torchpvf; print('torch' in sys.modules); from torchpvf import *; print(*sys.modules)"
    before, *modules = python("-c", code).stdout.split()
    assert before == "False"
    assert "torch" in modules and not {"lightning", "matplotlib", "pandas"} & set(modules)


def test_a_run_of_format_1_opens_and_resumes(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "run_v1", tmp_path / "run")
    assert pvf.load(folder / "agent.pt")([0, 0, 0.1, 1]).tolist() == pytest.approx([34.12408, 46.08737])
    assert main(["train", "--resume", str(folder), "--total_steps", "500"]) == 0
    assert len(pvf.read_transitions(folder / "transitions.npz")) == 500

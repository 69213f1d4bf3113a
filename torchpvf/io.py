"""Saving and loading agents and bases, and exporting agents."""

import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchpvf.bases import BASES, Basis
from torchpvf.control import HEADS
from torchpvf.control.agent import LinearAgent
from torchpvf.files import PathLike, replacing
from torchpvf.fitted import read_description
from torchpvf.options import optional_import

FORMAT_VERSION = 1
CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (*BASES.values(), *HEADS.values())}


def save(obj: LinearAgent | Basis, path: PathLike) -> None:
    """Write a fitted agent or basis. If the write fails, a file that was at ``path`` stays as it was."""
    basis = obj.basis if isinstance(obj, LinearAgent) else obj
    if type(basis) not in BASES.values() or (basis is not obj and type(obj.head) not in HEADS.values()):
        raise ValueError("save takes the library's own agents and bases; for others, use state_dict")
    obj.require_fitted()
    state = {name: tensor.cpu() for name, tensor in obj.state_dict().items()}
    write_torch({"format": "torchpvf", "version": FORMAT_VERSION, "state": state}, path)


def load(path: PathLike, *, encoder: nn.Module | None = None) -> Any:
    """Read the agent or basis that ``save`` wrote, onto the CPU. Nothing in the file is imported or run.

    Args:
        encoder: For a ``NeuralLaplacianBasis`` with your own encoder, a module of the same architecture.
    """
    content = read_torch(path)
    if not isinstance(content, dict) or content.get("format") != "torchpvf":
        raise ValueError(f"{path} was not written by torchpvf.save")
    try:
        if content["version"] > FORMAT_VERSION:
            raise ValueError(f"{path} is of the newer format {content['version']}; upgrade torchpvf to read it")
        state = content["state"]
        extra = {} if encoder is None else {"encoder": encoder}
        if "basis.description" in state:
            obj = LinearAgent(_create(state["basis.description"], extra), _create(state["head.description"], {}))
        else:
            obj = _create(state["description"], extra)
        obj.load_state_dict(state)
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or does not match: {' '.join(str(error).split()):.200}") from None
    return obj


def _create(description: Tensor, extra: dict[str, Any]) -> Any:
    saved = read_description(description)
    return CLASSES[saved["class"]](**saved["options"], **extra)


def write_torch(content: Any, path: PathLike) -> None:
    with replacing(path) as file:
        torch.save(content, file)


def read_torch(path: PathLike) -> Any:
    """A file's tensors and plain values, or a ``ValueError`` if it holds anything else or is damaged."""
    with Path(path).open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip():  # torch.load does not check the checksums
                raise zipfile.BadZipFile
            file.seek(0)
            return torch.load(file, "cpu", weights_only=True)
        except Exception:
            raise ValueError(f"{path} is cut short, damaged, or not a torchpvf file") from None


class _Policy(nn.Module):
    def __init__(self, agent: LinearAgent) -> None:
        super().__init__()
        self.agent = agent
        self.actions = nn.Buffer(torch.from_numpy(agent.spaces.decode(range(len(agent.spaces.labels)))))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        q = self.agent(obs.double())
        return self.actions.to(q.device)[q.argmax(1)], q.float()


def export_onnx(agent: LinearAgent, path: PathLike) -> None:
    """Write an ONNX model from float32 ``obs`` ``(batch, width)`` to ``action`` and ``q_values``."""
    optional_import("onnxscript", "onnx")
    example = torch.zeros(2, agent.spaces.obs_width, device=agent.device)
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # no torchvision
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            _Policy(agent).eval(),
            (example,),
            input_names=["obs"],
            output_names=["action", "q_values"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    with replacing(path) as file:
        file.write(program.model_proto.SerializeToString())

"""Saving and loading agents and bases, and exporting agents."""

import logging
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchpvf.bases import BASES, Basis
from torchpvf.bases.cells import CellBasis
from torchpvf.control import HEADS
from torchpvf.control.agent import LinearAgent
from torchpvf.files import PathLike, replacing
from torchpvf.fitted import read_description
from torchpvf.goals.model import SpectralModel
from torchpvf.options import optional_import

FORMAT_VERSION = 2
CLASSES: dict[str, Any] = {cls.__name__: cls for cls in (*BASES.values(), CellBasis, SpectralModel, *HEADS.values())}


def save(obj: LinearAgent | Basis, path: PathLike) -> None:
    """Write a fitted agent, basis or model. If the write fails, a file that was at ``path`` stays as it was."""
    basis = obj.basis if isinstance(obj, LinearAgent) else obj
    if type(basis) not in CLASSES.values() or (basis is not obj and type(obj.head) not in HEADS.values()):
        raise ValueError("save takes the library's own agents and bases; for others, use state_dict")
    obj.require_fitted()
    state = {name: tensor.cpu() for name, tensor in obj.state_dict().items()}
    write_torch({"format": "torchpvf", "version": FORMAT_VERSION, "state": state}, path)


def load(path: PathLike, **parts: Any) -> Any:
    """Read the agent, basis or model that ``save`` wrote, onto the CPU. Nothing in the file is imported or run.

    Args:
        parts: Objects of your own that the basis was made with, such as an ``encoder`` of the same architecture.
    """
    content = read_torch(path)
    if not isinstance(content, dict) or content.get("format") != "torchpvf":
        raise ValueError(f"{path} was not written by torchpvf.save")
    try:
        if content["version"] > FORMAT_VERSION:
            raise ValueError(f"{path} is of the newer format {content['version']}; upgrade torchpvf to read it")
        state = content["state"]
        extra = {name: part for name, part in parts.items() if part is not None}
        if "basis.description" in state:
            obj = LinearAgent(_create(state["basis.description"], extra), _create(state["head.description"], {}))
        else:
            obj = _create(state["description"], extra)
        obj.load_state_dict(state)
    except (KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or does not match: {' '.join(str(error).split()):.200}") from None
    return obj


def _create(description: Tensor, extra: dict[str, Any]) -> Any:
    return CLASSES[read_description(description)["class"]](**extra)  # the state dict brings the settings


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

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        output, valid = self.agent(obs.double()), obs.isfinite().all(1)
        action = self.agent.head.actions(output, self.agent.spaces)
        action = action if action.is_floating_point() else action.long()
        invalid = torch.nan if action.is_floating_point() else torch.iinfo(torch.int64).min
        action = torch.where(valid.view(-1, *[1] * (action.ndim - 1)), action, invalid)
        return action, torch.where(valid[:, None], output.float(), torch.nan)


def export_onnx(agent: LinearAgent, path: PathLike) -> None:
    """Write an ONNX model from float32 ``obs`` ``(batch, width)`` to ``action`` and the head's outputs.

    A row with NaN or infinity gives NaN or, for whole-number actions, the least int64.
    """
    optional_import("onnxscript", "onnx")
    example = torch.zeros(2, agent.spaces.obs_width, device=agent.device)
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)  # no torchvision
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            _Policy(agent).eval(),
            (example,),
            input_names=["obs"],
            output_names=["action", agent.head.output_name],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    with replacing(path) as file:
        file.write(program.model_proto.SerializeToString())

"""What the agent still imports."""

from types import SimpleNamespace
from typing import Any

import torch

from torchpvf.graph.modes import working_dtype  # noqa: F401


def is_eager() -> bool:
    return not torch.compiler.is_compiling()


def ops(_: Any) -> Any:
    return SimpleNamespace(product=lambda a, b, plus: a @ b + plus)

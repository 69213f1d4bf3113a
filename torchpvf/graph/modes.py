"""What the caller has switched on in torch."""

import torch
from torch import Tensor


def is_concrete(tensor: Tensor) -> bool:
    """Whether ``tensor`` holds real values: false under ``compile``, ``export``, ``vmap`` and the like."""
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing()) and torch.func.debug_unwrap(tensor) is tensor


def is_differentiated(tensor: Tensor) -> bool:
    return tensor.requires_grad or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def working_dtype(device: torch.device) -> torch.dtype:
    """float32, unless the caller has let its products lose digits, as TF32 and autocast do. They spare float64."""
    backend = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    whole = backend.matmul.fp32_precision in ("none", "ieee") and not torch.is_autocast_enabled(device.type)
    return torch.float32 if whole else torch.float64

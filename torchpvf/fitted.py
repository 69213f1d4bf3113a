"""The base of every module whose state is computed by ``fit`` rather than by gradient descent."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchpvf.options import Options

PLAIN = (str, int, float, list, tuple, dict, type(None))


def read_description(encoded: Tensor) -> dict[str, Any]:
    return dict(json.loads(bytes(encoded.round().to(torch.uint8).tolist())))


def _encode(description: dict[str, Any]) -> Tensor:
    return torch.tensor(list(json.dumps(description).encode()))


def resize_buffers(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Make room for a state dict. Never in place, as a fit's tensors may be shared."""
    for name, current in list(module.named_buffers(recurse=False, remove_duplicate=False)):
        if prefix + name in state:
            setattr(module, name, current.new_empty(state[prefix + name].shape))


class Fitted(nn.Module):
    """A module of float64 buffers that are sized at fit time, and that restores itself from a state dict.

    The ``description`` buffer holds the class name, ``options`` (the constructor's arguments) and ``facts``
    (plain values found by ``fit``) as the bytes of a JSON text. They are floats because a soft target update,
    ``τ·online + (1 - τ)·target`` over the state dict, fails on extra state and truncates integers.
    """

    options: Options = Options()
    description: Tensor
    pickled_by_0_1 = False

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self.facts: dict[str, Any] = {}
        for name in ("description", *buffers):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(Fitted._before_load)
        self.register_load_state_dict_post_hook(Fitted._after_load)

    @property
    def fitted(self) -> bool:
        return bool(self.facts)

    @property
    def device(self) -> torch.device:
        return self.description.device

    def require_fitted(self) -> None:
        if not self.facts:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments that can be written to a file: all but the user's own objects."""
        return {name: value for name, value in vars(self.options).items() if isinstance(value, PLAIN)}

    def _objects(self) -> list[str]:
        return sorted(vars(self.options).keys() - self.settings().keys())

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value is not None)

    def _store(self, facts: dict[str, Any], **buffers: Tensor) -> None:
        """Take on the whole result of a fit at once, so that a fit that fails changes nothing."""
        saved = {"class": type(self).__name__, "options": self.settings(), "objects": self._objects(), "facts": facts}
        for name, value in {**buffers, "description": _encode(saved)}.items():
            setattr(self, name, value.detach().to(self.device, torch.float64).contiguous())
        self.facts = json.loads(json.dumps(facts))
        self._restore()

    def _restore(self) -> None:
        """Rebuild whatever is derived from the state. Runs after each fit, load and move."""

    def _migrate(self, saved: dict[str, Any], state: dict[str, Any], prefix: str) -> None:
        """Bring an earlier release's description ``saved`` and tensors ``state`` up to date, in place."""

    def _before_load(self, state: dict[str, Any], prefix: str, *_: Any) -> None:
        encoded = state.get(prefix + "description")
        if encoded is not None and encoded.numel():
            saved = read_description(encoded)
            if saved["class"] != type(self).__name__:
                raise ValueError(f"the state dict is of a {saved['class']}, not a {type(self).__name__}")
            self._migrate(saved, state, prefix)
            for name in set(saved.get("objects", ())) ^ set(self._objects()):
                advice = "leave out" if name in self._objects() else "pass an object like the one it was fitted with as"
                raise ValueError(f"this {saved['class']} does not match the saved one; {advice} {name}=")
            if saved["options"]:
                self.options = replace(self.options, **saved["options"])  # type: ignore[type-var]
            self.facts = saved["facts"]
            state[prefix + "description"] = _encode(saved).to(encoded)
        elif encoded is not None:
            self.facts = {}
        resize_buffers(self, state, prefix)

    def _after_load(self, _: Any) -> None:
        if self.fitted:
            self._restore()

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Keep weight initialisers, such as the one that PPO applies, away from the frozen parts."""
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Follow moves between devices, but not casts: the Nyström gain would amplify float32's rounding.
        # A parent's `to` and `half` arrive only here; torch has no hook for them.
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        super()._apply(move, recurse)
        if self.fitted and not self.description.is_meta:
            self._restore()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not isinstance(state["facts"], dict):  # pickled by 0.1, as in an SB3 model
            tensors, arguments = self.state_dict(), {**dict(self.named_children()), **vars(self.options)}
            vars(self).clear()
            type(self).__init__(self, **arguments)
            self.load_state_dict(tensors)
            self.pickled_by_0_1 = True


class NotFittedError(ValueError, RuntimeError):
    """A module was used before ``fit``."""

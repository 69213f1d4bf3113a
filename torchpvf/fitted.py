"""The base of every module whose state is computed by ``fit`` rather than by gradient descent."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor, nn


def read_description(encoded: Tensor) -> dict[str, Any]:
    return dict(json.loads(bytes(encoded.round().to(torch.uint8).tolist())))


class Fitted(nn.Module):
    """A module of float64 buffers that are sized at fit time, and that restores itself from a state dict.

    Whatever shapes the output travels in the state dict. The ``description`` buffer holds the class name,
    ``options`` (the constructor's arguments) and ``facts`` (plain values found by ``fit``) as the bytes of
    a JSON text. Those bytes are floats, like every other entry, so that a hand-written soft target update
    (``τ·online + (1 - τ)·target`` over the state dict) leaves them readable.
    """

    options: SimpleNamespace
    description: Tensor

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        self.facts = SimpleNamespace()
        for name in ("description", *buffers):
            self.register_buffer(name, torch.empty(0, dtype=torch.float64))

    @property
    def fitted(self) -> bool:
        return self._buffers["description"].numel() > 0  # type: ignore[union-attr]  # an attribute is slower

    @property
    def device(self) -> torch.device:
        return self.description.device

    def require_fitted(self) -> None:
        if not self.fitted:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments that can be written to a file."""
        options = vars(getattr(self, "options", SimpleNamespace()))
        return {name: value for name, value in options.items() if not isinstance(value, nn.Module)}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings().items() if value is not None)

    def _store(self, facts: dict[str, Any], **buffers: Tensor) -> None:
        """Take on the whole result of a fit at once, so that a fit that fails changes nothing."""
        text = json.dumps({"class": type(self).__name__, "options": self.settings(), "facts": facts})
        for name, value in {**buffers, "description": torch.tensor(list(text.encode()))}.items():
            setattr(self, name, value.detach().to(self.device, torch.float64).contiguous())
        self.facts = SimpleNamespace(**json.loads(text)["facts"])
        self._restore()

    def _restore(self) -> None:
        """Rebuild whatever is derived from the state. Runs after each fit, load and move."""

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Keep weight initialisers, such as the one that PPO applies, away from the frozen parts."""
        fn(self)
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Follow moves between devices, but not casts: the Nyström gain would amplify float32's rounding.
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype == tensor.dtype else tensor.to(moved.device)

        super()._apply(move, recurse)
        if self.fitted and not self.description.is_meta:
            self._restore()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        encoded = state_dict.get(prefix + "description")
        if encoded is not None and encoded.numel():
            saved = read_description(encoded)
            if saved["class"] != type(self).__name__:
                raise ValueError(f"the state dict is of a {saved['class']}, not a {type(self).__name__}")
            if saved["options"]:
                vars(self.options).update(saved["options"])
            self.facts = SimpleNamespace(**saved["facts"])
        for name, current in self._buffers.items():
            loaded = state_dict.get(prefix + name)
            if current is not None and loaded is not None:  # never in place: a fit's tensors may be shared
                self._buffers[name] = current.new_empty(loaded.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)
        if self.fitted:
            self._restore()


class NotFittedError(ValueError, RuntimeError):
    """A module was used before ``fit``."""

"""The ``torchpvf`` command. Arguments are checked before torch or Lightning is imported."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from torchpvf.cli.arguments import parse
from torchpvf.cli.imports import lasting_imports
from torchpvf.training.signals import handling


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line on standard error."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with handling(signal.SIGTERM, signal.default_int_handler):
            arguments, overrides = parse(argv)
            with lasting_imports():
                command = importlib.import_module(f"torchpvf.cli.{arguments.command}")
            return int(command.main(arguments, overrides))
    except (ValueError, OSError, ImportError, KeyboardInterrupt) as error:
        if os.environ.get("TORCHPVF_DEBUG"):
            raise
        stopped = isinstance(error, KeyboardInterrupt)
        message = "stopped" if stopped else f"error: {' '.join(str(error).split())}"
        print("; ".join([message, *getattr(error, "__notes__", [])]), file=sys.stderr)
        return 130 if stopped else 2

"""The ``torchpvf`` command. Arguments are checked before torch or Lightning is imported."""

import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from torchpvf.cli.arguments import parse
from torchpvf.cli.imports import lasting_imports


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A user's mistake is one line on standard error."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    sys.path.append(str(Path.cwd()))  # so that --env module:Id finds a module here
    try:
        arguments, overrides = parse(argv)
        with lasting_imports():
            command = importlib.import_module(f"torchpvf.cli.{arguments.command}")
        return int(command.main(arguments, overrides))
    except (ValueError, OSError, ImportError, KeyboardInterrupt, SystemExit) as error:
        notes = getattr(error, "__notes__", [])
        if os.environ.get("TORCHPVF_DEBUG") or (isinstance(error, SystemExit) and not notes):
            raise
        stopped = not isinstance(error, Exception)
        message = "stopped" if stopped else f"error: {' '.join(str(error).split())}"
        print("; ".join([message, *notes]), file=sys.stderr)
        return 130 if stopped else 2

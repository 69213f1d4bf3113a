"""How a run's processes end when they are told to."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def set_handler(number: signal.Signals, handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():  # only it gets signals; a Dask worker's jobs do not
        signal.signal(number, handler)


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    before = signal.getsignal(number)
    set_handler(number, handler)
    try:
        yield
    finally:
        set_handler(number, before)


def end_with_parent() -> None:
    """End this process once the one that started it has gone, so that it cannot write into a resumed run."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()

"""Running many jobs on joblib's worker processes or a Dask cluster, keeping each result as it arrives."""

import hashlib
import json
import os
import sys
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor
from scipy.special import stdtrit
from tqdm import tqdm

import torchpvf
from torchpvf.files import PathLike, write_text
from torchpvf.options import optional_import

Pending = Mapping[Path, Mapping[str, Any]]  # jobs, by the file of their result
End = tuple[Path, str, str | None]  # a job's file, and the text for it or an error

DIED = "its worker process died"
IDLE_SECONDS = 60
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Outcome(NamedTuple):
    job: Mapping[str, Any]
    result: Any  # None if the job failed
    error: str | None


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def run_jobs(
    function: Callable[..., Any],
    jobs: Sequence[Mapping[str, Any]],
    folder: PathLike,
    *,
    workers: int = -1,
    address: str | None = None,
) -> list[Outcome]:
    """Call ``function(**job)`` for every job whose result, by this version, is not in ``folder`` yet.

    Jobs and results must be JSON values. A job that fails is reported in its ``Outcome``, does not stop the
    others, and is tried again on the next call.

    Args:
        workers: Local processes; -1 is one for each core.
        address: A Dask scheduler's, to use its workers instead.
    """
    files = [Path(folder) / f"{function.__name__}-{fingerprint([job, torchpvf.__version__])}.json" for job in jobs]
    pending = {file: job for file, job in zip(files, jobs, strict=True) if not file.exists()}
    errors: dict[Path, str] = {}
    with closing(_on_cluster(function, pending, address) if address else _locally(function, pending, workers)) as ends:
        for file, text, error in tqdm(ends, function.__name__, len(pending), disable=None, leave=False):
            if error is None:
                write_text(file, text)
            else:
                errors[file] = error
    return [
        Outcome(job, None if file in errors else json.loads(file.read_text("utf-8"))["result"], errors.get(file))
        for file, job in zip(files, jobs, strict=True)
    ]


def _on_cluster(function: Callable[..., Any], pending: Pending, address: str) -> Generator[End, None, None]:
    distributed = optional_import("distributed", "dask")
    with distributed.Client(address) as client:
        files = {client.submit(partial(_attempt, function, *item), pure=False): item[0] for item in pending.items()}
        for future in distributed.as_completed(files):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield files[future], "", DIED


def _locally(function: Callable[..., Any], pending: Pending, workers: int) -> Generator[End, None, None]:
    """Each worker is a pool of one process, so a crash costs only its own job, even with a single worker."""
    size, waiting = joblib.effective_n_jobs(workers), list(pending.items())[::-1]
    warnings.filterwarnings("ignore", "A worker stopped", module="joblib")  # between jobs, once it has grown; no loss
    pools = _pools(size, Path.cwd(), tuple(sys.path))
    running: dict[Future[End], tuple[int, Path]] = {}
    try:
        while waiting or running:
            for slot in sorted(set(range(size)) - {slot for slot, _ in running.values()})[: len(waiting)]:
                if slot not in pools:
                    threads = str(max(joblib.cpu_count() // size, 1))
                    limits = {name: os.environ.get(name, threads) for name in THREAD_LIMITS}
                    pools[slot] = ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env=limits)
                file, job = waiting.pop()
                running[pools[slot].submit(_attempt, function, file, job)] = slot, file
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                slot, file = running.pop(future)
                try:
                    yield future.result()
                except BrokenProcessPool:
                    pools.pop(slot).shutdown(kill_workers=True)
                    yield file, "", DIED
    except BaseException:
        while pools:
            pools.popitem()[1].shutdown(kill_workers=True)
        raise


@lru_cache(1)
def _pools(*surroundings: Any) -> dict[int, ProcessPoolExecutor]:
    """Workers are kept for the next call in the same surroundings, as each takes seconds to import torch."""
    return {}


def _attempt(function: Callable[..., Any], file: Path, job: Mapping[str, Any]) -> End:
    try:
        return file, json.dumps({"job": job, "result": function(**job)}), None
    except (Exception, SystemExit) as error:
        return file, "", f"{type(error).__name__}: {error}"


def mean_interval(values: Any) -> tuple[Any, Any]:
    """The mean along the first axis, and the half-width of its 95% Student interval (NaN for one value)."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return values.mean(0), values.mean(0) * np.nan
    return values.mean(0), stdtrit(len(values) - 1, 0.975) * values.std(0, ddof=1) / np.sqrt(len(values))

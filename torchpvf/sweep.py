"""Running many jobs through joblib, keeping each result as it arrives."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy.special import stdtrit
from tqdm import tqdm

from torchpvf.files import PathLike, write_text
from torchpvf.options import optional_import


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
    """Call ``function(**job)`` for every job whose result is not in ``folder`` yet.

    Jobs and results must be JSON values. A job that fails is reported in its ``Outcome``, does not stop the
    others, and is tried again on the next call.

    Args:
        workers: Local processes; -1 is one for each core.
        address: A Dask scheduler's, to use its workers instead.
    """
    files = [Path(folder) / f"{function.__name__}-{fingerprint(job)}.json" for job in jobs]
    pending = {file: job for file, job in zip(files, jobs, strict=True) if not file.exists()}
    errors: dict[Path, str] = {}
    with ExitStack() as stack:
        if address is not None:
            stack.enter_context(optional_import("distributed", "dask").Client(address))
            backend = stack.enter_context(joblib.parallel_config(backend="dask"))["backend"]
            threads = max(backend.effective_n_jobs(-1), 2)  # given a cluster of one, joblib would work here instead
            backend.effective_n_jobs = lambda n_jobs: threads
        finished = _dispatch(function, dict(pending), -1 if address else workers)
        for file, text, error in tqdm(finished, function.__name__, len(pending), disable=None, leave=False):
            if error is None:
                write_text(file, text)
            else:
                errors[file] = error
    return [
        Outcome(job, None if file in errors else json.loads(file.read_text("utf-8"))["result"], errors.get(file))
        for file, job in zip(files, jobs, strict=True)
    ]


def _dispatch(
    function: Callable[..., Any], pending: dict[Path, Mapping[str, Any]], workers: int
) -> Iterator[tuple[Path, str, str | None]]:
    """Yield each job's end. If a worker dies, the jobs that it may have held are tried one by one."""
    alone = 0
    while pending:
        group = list(pending.items())[: 1 if alone else None]
        try:
            parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
            for ended in parallel(joblib.delayed(_attempt)(function, *item) for item in group):
                del pending[ended[0]]
                yield ended
            alone = max(alone - 1, 0)
        except Exception as error:
            if not (isinstance(error, BrokenProcessPool) or type(error).__name__ == "KilledWorker"):
                raise
            if len(group) == 1:
                del pending[group[0][0]]
                yield group[0][0], "", "its worker process died"
            alone = 0 if len(group) == 1 else 2 * joblib.effective_n_jobs(workers)


def _attempt(function: Callable[..., Any], file: Path, job: Mapping[str, Any]) -> tuple[Path, str, str | None]:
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

"""What a run shows: the progress bar and TensorBoard."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from lightning.pytorch.callbacks import Callback, ProgressBar
from tqdm import tqdm

from torchpvf import plots
from torchpvf.control.agent import LinearAgent
from torchpvf.training.events import EventLog
from torchpvf.training.modules import LearnModule

CARD = 4  # eigenfunctions that can be read on one of TensorBoard's cards
PICTURE_SHARE = 0.1  # of the training time, at most, goes to pictures before the last ones


class StepBar(ProgressBar):
    """One bar for the whole run, with the latest return. It shows only on a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: tqdm[Any] | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        step, total = module.loop.position
        unit = " rounds" if module.loop.offline else " steps"
        self.bar = tqdm(
            desc=module.plan.name, initial=step, total=total, unit=unit, disable=None if self.enabled else True
        )

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        assert self.bar is not None
        source = "eval/return" if module.plan.config.evaluates else "explore/return"
        if source in module.scalars:
            self.bar.set_postfix_str(f"return={module.scalars[source]:.1f}", refresh=False)
        if module.done:
            self.bar.total = module.loop.position[0]
        self.bar.update(module.loop.position[0] - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class TensorBoardMonitor(Callback):
    """Writes scalars every round, and pictures as often as they stay cheap."""

    def __init__(self) -> None:
        self.events: EventLog | None = None
        self.drawn_at, self.drawing_seconds = 0.0, 0.5

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        if self.events is None and trainer.is_global_zero and not module.done:
            step = module.loop.position[0]
            self.events = EventLog(module.folder.path, step + 1 if module.loop.round else 0)
            self.events.scalars(
                module.scalars if not module.loop.round else {}, step
            )  # of the agent that the run starts from
            self.drawn_at = module.progress.seconds

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if self.events is None:
            return
        self.events.scalars(module.scalars, module.loop.position[0])
        due = PICTURE_SHARE * (module.progress.seconds - self.drawn_at) >= self.drawing_seconds
        if module.loop.agent.fitted and due and not module.done:
            start = time.perf_counter()
            _draw(self.events, module, module.loop.agent)
            self.drawn_at, self.drawing_seconds = module.progress.seconds, time.perf_counter() - start

    def finish(
        self, module: LearnModule, agent: LinearAgent, settings: Mapping[str, Any], results: Mapping[str, float]
    ) -> None:
        """Draw the agent that was saved, and record the settings beside its results."""
        if self.events is None and module.folder.summary.exists():  # a finished run was resumed
            return
        step = module.loop.position[0]
        events = self.events or EventLog(module.folder.path, step + 1)
        _draw(events, module, agent)
        events.scalars(results, step)
        events.settings(settings, step)


def _draw(events: EventLog, module: LearnModule, agent: LinearAgent) -> None:
    data, pool = module.loop.data, module.plan.pool
    assert data is not None
    data = data.sample(None if data.spaces.discrete else 50_000, np.random.default_rng(0))
    where = plots.StateMap(data, plots.grid_cells(pool.envs[0]) if pool else None)
    figures = {
        "basis/eigenfunctions": plots.eigenfunctions(agent.basis, where, count=CARD),
        "basis/spectrum": plots.spectrum(agent.basis),
        "policy/value": plots.value(agent, where),
        "policy/actions": plots.actions(agent, where),
    }
    if agent.basis.num_features > CARD + agent.basis.facts.get("num_parts", 1):
        figures["basis/eigenfunctions_next"] = plots.eigenfunctions(agent.basis, where, count=CARD, skip=CARD)
    if data.spaces.obs_width > 1 and len(data.spaces.obs_shape) < 2:  # not for one number, nor for pictures
        figures["policy/importance"] = plots.importance(agent, data)
    for tag, figure in figures.items():
        events.image(tag, plots.to_array(figure), module.loop.position[0])

"""What a run shows: the progress bar and TensorBoard."""

import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.callbacks import Callback, ProgressBar
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from torchpvf import plots
from torchpvf.training.modules import ExploreModule

PICTURE_SHARE = 0.1  # of the training time, at most, goes to pictures before the last ones


class StepBar(ProgressBar):
    """One bar for the whole run, with the latest return."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: tqdm[Any] | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        step, total = module.position
        unit = " steps" if isinstance(module, ExploreModule) else " iterations"
        self.bar = tqdm(desc=module.plan.name, initial=step, total=total, unit=unit, disable=not self.enabled)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        assert self.bar is not None
        source = "eval/return" if module.plan.config.eval_episodes else "explore/return"
        if source in module.scalars:
            self.bar.set_postfix_str(f"return={module.scalars[source]:.1f}", refresh=False)
        if module.loop.done:
            self.bar.total = module.position[0]
        self.bar.update(module.position[0] - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


class Board(Callback):
    """Writes scalars every round, and pictures as often as they stay cheap."""

    def __init__(self) -> None:
        self.writer: SummaryWriter | None = None
        self.drawn_at, self.drawing_seconds = 0.0, 0.5

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.is_global_zero:
            # Hide whatever a killed run logged after its last checkpoint.
            purge = module.position[0] + 1 if module.plan.resumed else None
            self.writer = SummaryWriter(str(module.folder.path), purge_step=purge)
            self.drawn_at = module.progress["seconds"]

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        if self.writer is None or not module.scalars:
            return
        for tag, value in module.scalars.items():
            self.writer.add_scalar(tag, float(value), module.position[0])
        due = PICTURE_SHARE * (module.progress["seconds"] - self.drawn_at) >= self.drawing_seconds
        if module.loop.agent.fitted and (due or module.loop.done):
            start = time.perf_counter()
            self._draw(self.writer, module)
            self.drawn_at, self.drawing_seconds = module.progress["seconds"], time.perf_counter() - start
        self.writer.flush()

    def _draw(self, writer: SummaryWriter, module: Any) -> None:
        agent, pool = module.loop.agent, module.plan.pool
        data = module.loop.data.sample(None if agent.basis.discrete else 50_000, module.loop.rng(2))
        where = plots.StateMap(data, pool and plots.grid_cells(pool.envs[0]))
        figures = {
            "basis/eigenfunctions": plots.eigenfunctions(agent.basis, where),
            "basis/spectrum": plots.spectrum(agent.basis),
            "policy/value": plots.value(agent, where),
            "policy/actions": plots.actions(agent, where),
        }
        for tag, figure in figures.items():
            writer.add_image(tag, plots.to_array(figure), module.position[0], dataformats="HWC")

    def finish(self, config: Mapping[str, Any], results: Mapping[str, float], step: int) -> None:
        """Record the settings beside the results, for TensorBoard's HParams table."""
        assert self.writer is not None
        flat: dict[str, Any] = {}
        for name, value in config.items():
            flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
        hparams = {k: v if isinstance(v, int | float) else str(v) for k, v in flat.items() if v is not None}
        self.writer.add_hparams(hparams, dict(results), run_name=".", global_step=step)
        self.writer.close()

    def on_exception(self, *_: Any) -> None:
        if self.writer is not None:
            self.writer.close()

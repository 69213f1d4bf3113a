"""Lightning modules for the two phases of RPI. One epoch is one round."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule

from torchpvf import io
from torchpvf.control.ranks import Ranks
from torchpvf.data.rollouts import evaluate
from torchpvf.training.folder import RunFolder
from torchpvf.training.plan import Plan
from torchpvf.training.saved import CHECKPOINT_VERSION, has_agent, read_checkpoint, read_experience, resuming

EVALUATIONS = 10  # at most, in a run that has no target


@dataclass
class Progress:
    """What carries over a resume besides the loop."""

    seconds: float = 0.0  # spent training
    best_return: float | None = None
    best_step: int | None = None  # of the agent that is saved
    evaluated: int = 0  # the step of the last evaluation


class LearnModule(LightningModule):
    """The learn phase: each step refits the basis and solves for the policy. Alone, it trains offline.

    Attributes:
        folder: Where the run writes. Rank 0 is given it, and tells the others.
        scalars: What the last round measured, by TensorBoard tag.
        notes: What the user should know of the run, besides the loop's notes.
    """

    folder: RunFolder

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, self.loop = plan, plan.loop
        self.automatic_optimization = False
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # DDP refuses a module without a parameter
        self.scalars: dict[str, float] = {}
        self.progress = Progress()
        self.notes: list[str] = []
        self.started = False

    @property
    def position(self) -> tuple[int, int]:
        """How far the run is, and where it ends, on TensorBoard's x-axis."""
        return self.loop.round, self.loop.num_rounds  # type: ignore[attr-defined]

    @property
    def reached_target(self) -> bool:
        target, best = self.plan.config.target_return, self.progress.best_return
        return target is not None and best is not None and best >= target

    @property
    def done(self) -> bool:
        return self.loop.done or (self.reached_target and self.loop.round > 0)

    def setup(self, stage: str) -> None:
        self.ranks, offline = Ranks.current(), self.plan.config.data is not None
        self.folder = RunFolder(Path(self.ranks.from_first(None if self.ranks.rank else str(self.folder.path))))
        self.loop.join(self.ranks)
        if saved := read_checkpoint(self.folder, offline):
            with resuming(self.folder, offline):
                self.restore(saved)

    def restore(self, saved: dict[str, Any]) -> None:
        self.loop.load_state_dict(saved["loop"])
        self.progress = Progress(**saved["progress"])

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0.0)

    def train_dataloader(self) -> Any:
        return [0]

    def on_train_start(self) -> None:
        self.loop.agent.to(self.device)
        if self.trainer.is_global_zero:
            self.plan.save(self.folder)
            if self.loop.agent.fitted and not has_agent(self.folder):
                if self.progress.best_step is not None:
                    self.notes.append("agent.pt was damaged or missing, and was rebuilt from the last checkpoint")
                self.progress.best_return = None
                self._keep_if_best()
        self.on_train_epoch_end()  # from here on, whatever the folder holds belongs to a checkpoint
        self.started = True

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.scalars = {}
        if not self.done:
            self.run_round()
        self.optimizers().step()  # type: ignore[union-attr]  # only so that Lightning counts the step

    def run_round(self) -> None:
        with self.timed("time/learn_seconds"):
            self.loop.learn()
        agent = self.loop.agent
        if agent.fitted:
            report = agent.head.report
            self.scalars |= {
                "solver/bellman_error": report.bellman_error,
                "solver/policy_change": report.policy_change,
                "solver/iterations": report.iterations,
                "basis/num_features": agent.basis.num_features,
            }
            if self.trainer.is_global_zero and self._keeping_is_due():
                self._keep_if_best()

    def on_train_epoch_end(self) -> None:
        self.progress = Progress(**self.ranks.from_first(asdict(self.progress)))
        self.trainer.save_checkpoint(self.folder.checkpoint)
        self.trainer.should_stop = self.done

    def _keeping_is_due(self) -> bool:
        config, last, (step, total) = self.plan.config, self.progress.evaluated, self.position
        every_round = not config.evaluates or config.target_return is not None
        return every_round or self.loop.done or not last or step - last >= total / EVALUATIONS

    def _keep_if_best(self) -> None:
        """Write ``agent.pt``: the best policy where there is evaluation, else the last."""
        config, progress, step = self.plan.config, self.progress, self.position[0]
        if config.evaluates:
            score = float(self.evaluate(self.loop.agent, 2 * config.seed).mean())
            self.scalars["eval/return"], progress.evaluated = score, step
            if score < (-math.inf if progress.best_return is None else progress.best_return):
                return
            progress.best_return = score
        progress.best_step = step
        io.save(self.loop.agent, self.folder.agent)
        self.folder.summary.unlink(missing_ok=True)  # it described another agent

    def evaluate(self, agent: Any, seed: int) -> np.ndarray:
        config = self.plan.config
        assert config.env is not None
        return evaluate(
            agent, config.env, config.eval_episodes, seed=seed, env_kwargs=self.plan.eval_env_kwargs
        ).returns

    @contextmanager
    def timed(self, tag: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.scalars[tag] = time.perf_counter() - start
        self.progress.seconds += self.scalars[tag]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["torchpvf"] = {
            "version": CHECKPOINT_VERSION,
            "loop": self.loop.state_dict(),
            "progress": asdict(self.progress),
        }


class ExploreModule(LearnModule):
    """The explore phase: each step first gathers a round of experience, and then learns from all so far."""

    loop: Any

    @property
    def position(self) -> tuple[int, int]:
        return self.loop.steps, self.loop.total_steps

    def run_round(self) -> None:
        with self.timed("time/explore_seconds"):
            returns = self.loop.explore()
        assert self.loop.data is not None
        self.loop.data.save(self.folder.transitions(self.global_rank))  # before the checkpoint that counts it
        total, count = self.ranks.sum(torch.tensor([sum(returns), len(returns)], dtype=torch.float64)).tolist()
        if count:
            self.scalars["explore/return"] = total / count
        self.scalars["explore/epsilon"] = self.loop.exploration.epsilon(self.loop.steps)
        super().run_round()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        rows = torch.zeros(self.ranks.size, dtype=torch.long)
        rows[self.global_rank] = len(self.loop.data or ())
        checkpoint["torchpvf"]["rows"] = self.ranks.sum(rows).tolist()

    def restore(self, saved: dict[str, Any]) -> None:
        super().restore(saved)
        self.loop.data = read_experience(self.folder, self.global_rank, saved["rows"][self.global_rank])

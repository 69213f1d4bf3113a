"""Lightning modules for the two phases of RPI. One epoch is one round."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from lightning.pytorch import LightningModule

from torchpvf import io
from torchpvf.control.online import OnlineRPI
from torchpvf.control.ranks import Ranks
from torchpvf.data.logs.read import read_transitions
from torchpvf.data.rollouts import evaluate
from torchpvf.files import write_text
from torchpvf.training.folder import RunFolder
from torchpvf.training.plan import Plan

CHECKPOINT_VERSION = 1
EVALUATIONS = 10  # at most, in a run


class LearnModule(LightningModule):
    """The learn phase: each step refits the basis and solves for the policy. Alone, it trains offline.

    Attributes:
        scalars: What the last round measured, by TensorBoard tag.
        progress: Totals that carry over a resume: seconds spent training, and the best evaluation.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, self.loop = plan, plan.loop
        self.automatic_optimization = False
        self.anchor = torch.nn.Parameter(torch.zeros(()))  # DDP refuses a module without a parameter
        self.scalars: dict[str, float] = {}
        self.progress: dict[str, Any] = {"seconds": 0.0, "best_return": None, "best_step": None, "evaluated": 0}

    @property
    def position(self) -> tuple[int, int]:
        """How far the run is, and where it ends, on TensorBoard's x-axis."""
        return self.loop.round, self.loop.num_rounds  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        ranks, plan = Ranks.current(), self.plan
        folder = plan.resumed
        if ranks.rank == 0:
            folder = folder or RunFolder.create(plan.config.log_dir, plan.name)
            write_text(folder.config, yaml.safe_dump(vars(plan.config), sort_keys=False, allow_unicode=True))
            if self.loop.agent.basis.fitted and not folder.basis.exists():
                io.save(self.loop.agent.basis, folder.basis)
            if self.loop.data is not None and not folder.transitions().exists():
                self.loop.data.save(folder.transitions())
        self.folder = RunFolder(Path(ranks.from_first(folder and str(folder.path))))
        self.loop.join(ranks)

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD([self.anchor], lr=0.0)

    def train_dataloader(self) -> Any:
        return [0]

    def on_train_start(self) -> None:
        self.loop.agent.to(self.device)
        self.trainer.should_stop = self.loop.done

    def training_step(self, batch: Any, batch_idx: int) -> None:
        self.scalars = {}
        if not self.loop.done:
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
                "solver/converged": report.status == "converged",
                "basis/num_features": agent.basis.num_features,
            }
            if self.trainer.is_global_zero:
                self._evaluate_and_keep()

    def on_train_epoch_end(self) -> None:
        self.trainer.save_checkpoint(self.folder.checkpoint)
        self.trainer.should_stop = self.loop.done

    def _evaluate_and_keep(self) -> None:
        """Write ``agent.pt``: the best policy where there is evaluation, else the last."""
        config, progress, (step, total) = self.plan.config, self.progress, self.position
        if config.env and config.eval_episodes:
            if not self.loop.done and progress["evaluated"] and step - progress["evaluated"] < total / EVALUATIONS:
                return
            score = float(self.evaluate(self.loop.agent, 2 * config.seed).mean())
            self.scalars["eval/return"], progress["evaluated"] = score, step
            if score < (-math.inf if progress["best_return"] is None else progress["best_return"]):
                return
            progress["best_return"] = score
        progress["best_step"] = step
        io.save(self.loop.agent, self.folder.agent)

    def evaluate(self, agent: Any, seed: int) -> np.ndarray:
        config = self.plan.config
        return evaluate(
            agent, config.env, config.eval_episodes, seed=seed, env_kwargs=self.plan.eval_env_kwargs
        ).returns

    @contextmanager
    def timed(self, tag: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.scalars[tag] = time.perf_counter() - start
        self.progress["seconds"] += self.scalars[tag]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["torchpvf"] = {
            "version": CHECKPOINT_VERSION,
            "loop": self.loop.state_dict(),
            "progress": self.progress,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["torchpvf"]
        if saved["version"] > CHECKPOINT_VERSION:
            raise ValueError(f"{self.folder.checkpoint} is of the newer format {saved['version']}; upgrade torchpvf")
        self.loop.load_state_dict(saved["loop"])
        self.progress = saved["progress"]


class ExploreModule(LearnModule):
    """The explore phase: each step first gathers a round of experience, and then learns from all so far."""

    loop: OnlineRPI

    @property
    def position(self) -> tuple[int, int]:
        return self.loop.steps, self.loop.total_steps

    def run_round(self) -> None:
        with self.timed("time/explore_seconds"):
            returns = self.loop.explore()
        assert self.loop.data is not None
        self.loop.data.save(self.folder.transitions(self.global_rank))  # before the checkpoint that counts it
        total, count = self.loop.ranks.sum(torch.tensor([sum(returns), len(returns)], dtype=torch.float64)).tolist()
        if count:
            self.scalars["explore/return"] = total / count
        self.scalars["explore/epsilon"] = self.loop.exploration.epsilon(self.loop.steps)
        super().run_round()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        rows = torch.zeros(self.loop.ranks.size, dtype=torch.long)
        rows[self.global_rank] = len(self.loop.data or ())
        checkpoint["torchpvf"]["rows"] = self.loop.ranks.sum(rows).tolist()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        rows = checkpoint["torchpvf"]["rows"][self.global_rank]
        self.loop.data = read_transitions(self.folder.transitions(self.global_rank))[:rows]

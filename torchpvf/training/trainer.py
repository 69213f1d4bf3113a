"""Running a plan under Lightning's ``Trainer``."""

import json
import logging
import os
import socket
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from torchpvf import io
from torchpvf.control.diagnostics import assess
from torchpvf.files import write_text
from torchpvf.training.callbacks import Board, StepBar
from torchpvf.training.modules import ExploreModule, LearnModule
from torchpvf.training.plan import Plan


class SafeCheckpoints(CheckpointIO):
    """Checkpoints that are replaced whole, and read without running anything in them."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        io.write_torch(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        return io.read_torch(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class LoopbackDDP(DDPStrategy):
    """DDP on one machine, listening on 127.0.0.1 alone; by default torch listens on every interface."""

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        assert self.cluster_environment is not None
        if sys.platform == "linux":
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        port, first = self.cluster_environment.main_port, self.global_rank == 0
        listener = socket.create_server(("127.0.0.1", port)).detach() if first else None
        store = dist.TCPStore("127.0.0.1", port, self.world_size, first, master_listen_fd=listener)
        dist.init_process_group(
            self._get_process_group_backend(), store=store, rank=self.global_rank, world_size=self.world_size
        )
        super().setup_distributed()


def run(plan: Plan, *, progress_bar: bool = True) -> dict[str, Any] | None:
    """Train to the end, and return the summary (on rank 0)."""
    config, board = plan.config, Board()
    module = LearnModule(plan) if config.data else ExploreModule(plan)
    strategy: Any = "auto"
    if config.num_nodes > 1:
        strategy = "ddp"
    elif config.devices > 1:
        strategy = LoopbackDDP()
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):  # banners and tips
        logging.getLogger(name).setLevel(logging.ERROR)
    checkpoint = plan.resumed.checkpoint if plan.resumed and plan.resumed.checkpoint.exists() else None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            trainer = Trainer(
                accelerator=config.accelerator,
                devices=config.devices,
                num_nodes=config.num_nodes,
                strategy=strategy,
                # On one machine, do not look for a cluster: a sweep inside a SLURM job is still local.
                plugins=[SafeCheckpoints(), *([LightningEnvironment()] if config.num_nodes == 1 else [])],
                callbacks=[board, *([StepBar()] if progress_bar else [])],
                enable_progress_bar=progress_bar,
                max_epochs=-1,
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                use_distributed_sampler=False,
            )
            trainer.fit(module, ckpt_path=checkpoint)
        notes = module.loop.notes()
    except BaseException as error:
        if hasattr(module, "folder") and module.folder.checkpoint.exists():
            error.add_note(f"the finished rounds are kept; continue with --resume {module.folder.path}")
        raise
    finally:
        if plan.pool is not None:
            plan.pool.close()
    return _summarize(module, board, notes) if trainer.is_global_zero else None


def _summarize(module: LearnModule, board: Board, notes: list[str]) -> dict[str, Any]:
    config, loop, agent = module.plan.config, module.loop, io.load(module.folder.agent)
    summary = {
        "folder": str(module.folder.path),
        "env": config.env,
        "steps": loop.steps,
        "rounds": loop.round,
        "training_seconds": round(module.progress["seconds"], 3),
        "agent_step": module.progress["best_step"],
        "num_features": agent.basis.num_features,
        "solver": asdict(agent.head.report),
        "return": None,
        "notes": notes,
    }
    results = {"final/training_seconds": summary["training_seconds"]}
    if config.env and config.eval_episodes:  # fresh episodes, since the others took part in choosing it
        returns = module.evaluate(agent, 2 * config.seed + 1)
        summary |= {"return": returns.mean(), "return_std": returns.std(), "episodes": len(returns)}
        results["final/return"] = summary["return"]
    if config.data:
        assert loop.data is not None
        summary |= {"dropped_rows": module.plan.dropped_rows, **assess(agent, loop.data)}
        results |= {f"final/{k}": summary[k] for k in ("held_out_bellman_error", "coverage") if summary[k] is not None}
    board.finish(vars(config), results, module.position[0])
    write_text(module.folder.summary, json.dumps(summary, indent=2) + "\n")
    return summary

"""Lightning's strategy and cluster for a run's processes."""

import os
import socket
import sys

import torch.distributed as dist
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.strategies import DDPStrategy

from torchpvf.training.config import RunConfig
from torchpvf.training.signals import end_with_parent


class LoopbackDDP(DDPStrategy):
    """DDP on one machine, listening on 127.0.0.1 alone; by default torch listens on every interface."""

    def setup_distributed(self) -> None:
        self.set_world_ranks()
        if sys.platform == "linux":
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        if isinstance(self.cluster_environment, LightningEnvironment):  # torchrun has a store, and minds its processes
            port, first = self.cluster_environment.main_port, self.global_rank == 0
            if not first:
                end_with_parent()
            listener = socket.create_server(("127.0.0.1", port)).detach() if first else None
            store = dist.TCPStore("127.0.0.1", port, self.world_size, first, master_listen_fd=listener)
            dist.init_process_group(
                self._get_process_group_backend(), store=store, rank=self.global_rank, world_size=self.world_size
            )
        super().setup_distributed()


def strategy(config: RunConfig) -> str | DDPStrategy:
    return "ddp" if config.num_nodes > 1 else LoopbackDDP() if config.devices > 1 else "auto"


def cluster(config: RunConfig) -> list[ClusterEnvironment]:
    """As Lightning's plugins. One machine is no cluster: a sweep inside a SLURM job is still local."""
    if TorchElasticEnvironment.detect():
        return [TorchElasticEnvironment()]
    if config.num_nodes == 1:
        return [LightningEnvironment()]
    return [SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else []

"""Learning control on features: the agent, its heads, and their solvers."""

from torchpvf.control.actor_critic import ActorCriticHead
from torchpvf.control.head import Head
from torchpvf.control.lspi import LSPIHead
from torchpvf.control.q_learning import QLearningHead

# By their names in configuration files.
HEADS: dict[str, type[Head]] = {"lspi": LSPIHead, "q_learning": QLearningHead, "actor_critic": ActorCriticHead}

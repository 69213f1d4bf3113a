"""Learning control on fixed features: the heads and their solvers, the agent, and the RPI loop."""

from torchpvf.control.head import LinearHead
from torchpvf.control.lspi import LSPIHead
from torchpvf.control.q_learning import QLearningHead

# By their names in configuration files.
HEADS: dict[str, type[LinearHead]] = {"lspi": LSPIHead, "q_learning": QLearningHead}

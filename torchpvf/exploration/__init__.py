"""The explore phase: how actions are chosen while training, and how many steps a round takes."""

from torchpvf.exploration.explorer import Explorer, Rollout, Stage
from torchpvf.exploration.strategies import Exploration

__all__ = ["EXPLORERS", "Exploration", "Explorer", "Rollout", "Stage"]

# By the names that `defaults.explorer_name` gives.
EXPLORERS: dict[str, type[Explorer]] = {"epsilon_greedy": Exploration}

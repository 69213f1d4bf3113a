"""The reward-free model."""

from typing import Annotated, Any

from pydantic import Field

from torchpvf import defaults
from torchpvf.control.agent import LinearAgent
from torchpvf.goals import options, reaching, solving
from torchpvf.goals.world import ModelOptions, World
from torchpvf.options import Count, convert, takes

Discount = Annotated[float, Field(ge=0, lt=1)]


class SpectralModel(World):
    """What a world's states are and what actions do in it, learned without rewards; then a policy for any task.

    The states are cut into cells, which are joined by the moves in the data. The model is also a ``Basis``: calling
    it gives that graph's eigenfunctions.

    Args:
        num_features: The number of eigenfunctions. By default 64.
        num_landmarks: The number of cells. By default each state of a table, else one for 10 to 50 steps, up to
            2,000.
        seed: For the choice of cells, and for ``solve``.

    Attributes:
        eigenvalues, eigenvectors, landmarks: As in ``SpectralBasis``.

    Example:
        >>> from torchpvf import evaluate, explore
        >>> model = SpectralModel().fit(explore("CliffWalking-v1", 2_000))
        >>> evaluate(model.reach(47), "CliffWalking-v1", 1).lengths
        array([13])
    """

    @takes(ModelOptions)
    def __init__(self, options: ModelOptions) -> None:
        super().__init__(options)

    def reach(self, goal: Any, dims: Any = None) -> LinearAgent:
        """An agent that goes to ``goal`` soon and surely. Its values are those of a cost of 1 a step.

        A goal outside the data is refused. One that over a tenth of the data's starts have no way to gets a warning.

        Args:
            goal: One observation, or one value for each of ``dims``.
            dims: The columns that matter, by number, name or a Dict's key. Freely set velocities never do.
        """
        target = reaching.Goal(self, goal, dims)
        steps = reaching.plan(self, target.left)
        return reaching.head_for(self, target, steps, reaching.descent(self, steps, target.left))

    def solve(self, reward: solving.Reward, *, gamma: float = defaults.GAMMA) -> LinearAgent:
        """An agent for any reward, with no new steps. Episodes end where they did in the data.

        Args:
            reward: From NumPy batches ``obs`` ``(N, width)``, ``action`` and ``next_obs``, to ``(N,)`` rewards.
            gamma: The discount.
        """
        return solving.solve(self, reward, convert("gamma", gamma, Discount), self.options.seed)

    def eigenoptions(self, count: int) -> list[options.Option]:
        """Options that climb and descend the smoothest eigenfunctions (Machado, Bellemare and Bowling, 2017)."""
        self.require_fitted()
        return options.eigenoptions(self, convert("count", count, Count))

    def regions(self, count: int) -> options.Regions:
        """``count`` regions, with the options that move between them."""
        return options.Regions(self, convert("count", count, Count))

"""Pictures of a basis and of a policy. They are plain Matplotlib figures, and never open a window."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import binary_dilation
from torch import Tensor

from torchpvf.bases import Basis
from torchpvf.control.agent import LinearAgent
from torchpvf.data.spaces import Layout, layout_width
from torchpvf.data.transitions import Transitions

MAX_POINTS, RESOLUTION = 2_000, 72
PANELS = 8


class StateMap:
    """The states at which functions are drawn, and the way to lay them out.

    One dimension gives a curve; two, or a known grid, a map of the visited region. Above that, visited
    states are drawn as dots on the two dimensions that say most about the function (if discrete, the widest).

    Args:
        cells: ``(row, column)`` by state number, for discrete states on a grid. See ``grid_cells``.
    """

    def __init__(self, data: Transitions, cells: np.ndarray | None = None) -> None:
        states, discrete = data.index.states.double().numpy(), data.spaces.discrete
        self.names = [name.replace("$", r"\$") for name in column_names(data.spaces.layout)]
        self.pixels: np.ndarray | None = None
        self.origin: Any = "lower"
        if discrete and cells is not None:
            self.pixels = cells[states[:, 0].astype(int)] if states.shape[1] == 1 else states.astype(int)
            self.pixels = self.pixels[:, ::-1]
            self.names, self.origin, low, step = ["column", "row"], "upper", np.zeros(2), np.ones(2)
        elif states.shape[1] == 2:
            low, span = states.min(0), np.ptp(states, axis=0)
            step = np.ones(2) if discrete and span.max() < 1000 else np.where(span > 0, span, 1) / (RESOLUTION - 1)
            self.pixels = ((states - low) / step).round().astype(int)
            if not discrete:
                visited = np.zeros((RESOLUTION, RESOLUTION), bool)
                visited[*self.pixels.T] = True
                self.pixels = np.argwhere(binary_dilation(visited, iterations=2))
                states = low + self.pixels * step
        else:
            states = states[:: -(-len(states) // MAX_POINTS)]
        if self.pixels is not None:
            left_bottom, right_top = low - step / 2, low + step * (self.pixels.max(0) + 0.5)
            vertical = [left_bottom[1], right_top[1]][:: -1 if self.origin == "upper" else 1]
            self.extent = (left_bottom[0], right_top[0], *vertical)
        self.states, self.discrete = torch.from_numpy(states), discrete

    def draw(self, axes: Axes, values: np.ndarray, label: str, **style: Any) -> Any:
        """Draw one value for each of ``states``. Returns what a colour bar needs."""
        states = self.states.numpy()
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=self.discrete))
        axes.tick_params(labelsize=8)
        if self.pixels is not None:
            image = np.full(self.pixels.max(0)[::-1] + 1, np.nan)
            image[*self.pixels.T[::-1]] = values
            axes.set(xlabel=self.names[0], ylabel=self.names[1], facecolor="0.85")
            return axes.imshow(
                image, origin=self.origin, extent=self.extent, aspect="auto", interpolation="nearest", **style
            )
        if states.shape[1] == 1:
            axes.set(xlabel=self.names[0], ylabel=label, facecolor="0.92")
            return axes.scatter(states[:, 0], values, c=values, s=12, linewidths=0, **style)
        x, y = sorted(np.argsort(-np.ptp(states, axis=0))[:2]) if self.discrete else _most_telling(states, values)
        axes.set(xlabel=self.names[x], ylabel=self.names[y], facecolor="0.92")
        return axes.scatter(states[:, x], states[:, y], c=values, s=30 if self.discrete else 7, linewidths=0, **style)


def eigenfunctions(basis: Basis, where: StateMap) -> Figure:
    """The first features after those that are constant on each part of the graph."""
    features = _evaluate(basis, where.states)
    eigenvalues = getattr(basis, "eigenvalues", None)
    first = getattr(basis.facts, "num_parts", 1)
    shown = range(basis.num_features)[first : first + PANELS] or range(min(basis.num_features, PANELS))
    figure = Figure((12, 5.6))
    grid = figure.add_gridspec(2, PANELS // 2, left=0.06, right=0.99, top=0.88, bottom=0.1, wspace=0.38, hspace=0.48)
    for place, i in enumerate(shown):
        axes, limit = figure.add_subplot(grid[place]), np.quantile(np.abs(features[:, i]), 0.99) or 1
        where.draw(axes, features[:, i], "feature", cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(f"φ{i}" + ("" if eigenvalues is None else f"   λ = {eigenvalues[i]:.3g}"), fontsize=10)
    figure.suptitle(f"{type(basis).__name__}: {len(shown)} of {basis.num_features} features (blue < 0 < red)")
    return figure


def spectrum(basis: Basis) -> Figure:
    """The Laplacian's eigenvalues or, for a basis that has none, each feature's roughness penalty."""
    eigenvalues = getattr(basis, "eigenvalues", None)
    figure, axes = _single_panel("Laplacian spectrum" if eigenvalues is not None else "Roughness penalty")
    axes.plot((basis.roughness if eigenvalues is None else eigenvalues).cpu(), ".-", markersize=4, linewidth=0.7)
    axes.set(xlabel="feature", ylabel="penalty" if eigenvalues is None else "eigenvalue λ")
    return figure


def value(agent: LinearAgent, where: StateMap) -> Figure:
    figure, axes = _single_panel("Value of the greedy action")
    values = _evaluate(agent, where.states).max(1)
    low, high = np.quantile(values, [0.01, 0.99])
    figure.colorbar(where.draw(axes, values, "value", cmap="viridis", vmin=low, vmax=high), label="max Q")
    return figure


def actions(agent: LinearAgent, where: StateMap) -> Figure:
    figure, axes = _single_panel("Greedy action")
    spaces = agent.spaces
    count = len(spaces.labels)
    colors = colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0, 1, count))
    greedy = _evaluate(agent, where.states).argmax(1)
    where.draw(axes, greedy, "action index", cmap=ListedColormap(colors), vmin=-0.5, vmax=count - 0.5)
    commonest = sorted(np.argsort(-np.bincount(greedy, minlength=count))[:12])
    patches = [Patch(color=colors[i], label=str(np.round(spaces.decode(i), 2))) for i in commonest]
    figure.subplots_adjust(right=0.8)
    axes.legend(handles=patches, title="action", loc="center left", bbox_to_anchor=(1.01, 0.5), fontsize=8)
    return figure


def to_array(figure: Figure) -> np.ndarray:
    """``(height, width, 3)`` bytes."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def grid_cells(env: gym.Env[Any, Any]) -> np.ndarray | None:
    """Each state's row and column, for our grid worlds and Gymnasium's toy-text ones."""
    world: Any = env.unwrapped
    if env.observation_space != world.observation_space:
        return None
    if hasattr(world, "mdp"):
        return getattr(world.mdp, "cells", None)
    shape: Any = (world.nrow, world.ncol) if hasattr(world, "nrow") else getattr(world, "shape", ())
    is_grid = isinstance(shape, tuple) and len(shape) == 2 and all(isinstance(size, int) for size in shape)
    if is_grid and env.observation_space == gym.spaces.Discrete(shape[0] * shape[1]):
        return np.argwhere(np.ones(shape))
    return None


def column_names(layout: Layout, stem: str = "obs") -> list[str]:
    if isinstance(layout, list):
        return [f"{stem}[{i}]" for i in range(layout_width(layout))] if layout else [stem]
    parts: Sequence[tuple[str, Layout]] = list(layout.get("dict", {}).items()) or [
        (f"{stem}[{i}]", part) for i, part in enumerate(layout["tuple"])
    ]
    return [name for key, part in parts for name in column_names(part, key)]


def _single_panel(title: str) -> tuple[Figure, Axes]:
    figure = Figure((6, 4.4))
    figure.subplots_adjust(left=0.15, right=0.95, bottom=0.13)
    return figure, figure.add_subplot(title=title)


def _evaluate(module: Basis | LinearAgent, states: Tensor) -> np.ndarray:
    with torch.no_grad():
        return np.asarray(module(states.to(module.device)).cpu())


def _most_telling(states: np.ndarray, values: np.ndarray) -> list[int]:
    """Two dimensions, picked in turn, whose quantile bins explain most of the variance in ``values``."""
    edges = np.quantile(states, [0.2, 0.4, 0.6, 0.8], axis=0)
    bins = (states[None] > edges[:, None]).sum(0)
    chosen: list[int] = []
    for _ in range(2):
        groups = (bins + (5 * bins[:, chosen] if chosen else 0)).T
        explained = np.array([(np.bincount(g, values) ** 2 / np.bincount(g).clip(1)).sum() for g in groups])
        explained[chosen] = -1
        chosen.append(int(explained.argmax()))
    return sorted(chosen)

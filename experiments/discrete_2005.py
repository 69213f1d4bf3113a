"""Figures 1 to 5 of the 2005 paper: approximating optimal value functions of small deterministic MDPs."""

import argparse
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm

import torchpvf as pvf
from benchmarks import harness
from torchpvf.envs.finite import FiniteMDP
from torchpvf.envs.grids import grid_world
from torchpvf.envs.layouts import rooms_in_a_row
from torchpvf.envs.missionaries import missionaries_and_cannibals

GAMMA = 0.99


class World:
    """An MDP with its optimal values and its proto-value functions."""

    def __init__(self, mdp: FiniteMDP, count: int) -> None:
        self.mdp, self.states = mdp, np.arange(mdp.num_states, dtype=float)
        self.values = mdp.value_iteration(GAMMA).values
        self.basis = pvf.TabularSpectralBasis(count).fit_graph(mdp.adjacency())
        self.functions = self.basis.eigenvectors.numpy()

    def fit(self, features: Any) -> np.ndarray:
        return features @ np.linalg.lstsq(features, self.values, rcond=None)[0]

    def errors(self, features: Any) -> np.ndarray:
        """The mean squared error with the first 1, 2, … features, as a share of the values' variance."""
        fits = [self.fit(features[:, :count]) for count in range(1, features.shape[1] + 1)]
        return np.square(fits - self.values).mean(1) / self.values.var()

    def curves(self) -> dict[str, np.ndarray]:
        """The paper's polynomial in the state's number, and the fairer one in its coordinates."""
        inputs = {"polynomial in the state number": self.states[:, None]}
        if self.mdp.cells is not None:
            inputs["polynomial in row and column"] = self.mdp.cells.astype(float)
        rivals = {name: pvf.PolynomialBasis(self.basis.num_features).fit(x)(x).numpy() for name, x in inputs.items()}
        return {name: self.errors(features) for name, features in {"eigenfunctions": self.functions, **rivals}.items()}

    def show(self, axes: Axes, values: Any, title: str, cmap: str = "viridis") -> None:
        image = np.full(self.mdp.cells.max(0) + 2, np.nan)
        image[*self.mdp.cells.T] = values
        axes.imshow(image, cmap, CenteredNorm() if cmap == "RdBu_r" else None)
        axes.set(title=title, xticks=[], yticks=[], facecolor="0.25")


def plot_errors(axes: Axes, curves: dict[str, np.ndarray], title: str, counts: list[int]) -> None:
    for name, errors in curves.items():
        axes.semilogy(np.arange(1, len(errors) + 1), errors, label=name)
    axes.set(xlabel="features", ylabel="mean squared error / variance", title=title)
    axes.legend(fontsize=8)
    rows = [[name, *(f"{errors[count - 1]:.2g}" for count in counts)] for name, errors in curves.items()]
    harness.table([title, *(f"{count} features" for count in counts)], rows)


def figure_1(args: argparse.Namespace) -> None:
    world, (figure, axes) = World(missionaries_and_cannibals(), 8), harness.panels(1, 3)
    sides = world.basis.split()
    axes[0].bar(world.states + 1, world.functions[:, 1], color=[f"C{side}" for side in sides])
    axes[0].set(xlabel="state", title=f"Second eigenfunction: Cheeger ratio {world.basis.cheeger_ratio(sides):.3f}")
    axes[1].plot(world.states + 1, world.values, "o-", label="optimal")
    axes[1].plot(world.states + 1, world.fit(world.functions[:, :2]), "x--", label="2 eigenfunctions")
    axes[1].set(xlabel="state", title="Value function")
    axes[1].legend()
    plot_errors(axes[2], world.curves(), "Missionaries and cannibals", [2, 3, 8])
    harness.save(figure, "2005_figure_1", args)


def figure_2(args: argparse.Namespace) -> None:
    world, (figure, axes) = World(grid_world("two_rooms"), 20), harness.panels(1, 4, width=3.6)
    world.show(axes[0], world.values, "Optimal values")
    world.show(axes[1], world.functions[:, 1], "Second eigenfunction", "RdBu_r")
    world.show(axes[2], world.fit(world.functions[:, :2]), "Fit with 2 eigenfunctions")
    plot_errors(axes[3], world.curves(), "Two rooms", [2, 5, 20])
    harness.save(figure, "2005_figure_2", args)


def figure_3(args: argparse.Namespace) -> None:
    world, (figure, axes) = World(grid_world(rooms_in_a_row(1, 30, 30)), 40), harness.panels(1, 2)
    world.show(axes[0], world.values, "Optimal values")
    plot_errors(axes[1], world.curves(), "30 × 30 grid", [3, 10, 40])
    harness.save(figure, "2005_figure_3", args)


def figure_4(args: argparse.Namespace) -> None:
    world, (figure, axes) = World(grid_world("three_arms"), 20), harness.panels(1, 4, width=3.6)
    world.show(axes[0], world.functions[:, 1], "Second eigenfunction", "RdBu_r")
    world.show(axes[1], world.functions[:, 3], "Fourth eigenfunction", "RdBu_r")
    world.show(axes[2], world.basis.split(1, 2, 3), "Signs of the second to fourth", "tab10")
    complete = pvf.TabularSpectralBasis(20).fit_graph(1 - np.eye(world.mdp.num_states)).eigenvectors.numpy()
    curves = {"true graph": world.errors(world.functions), "complete graph": world.errors(complete)}
    plot_errors(axes[3], curves, "Three arms", [3, 10, 20])
    harness.save(figure, "2005_figure_4", args)


def figure_5(args: argparse.Namespace) -> None:
    world, (figure, axes) = World(grid_world("five_rooms"), 20), harness.panels(4, 2, width=6, height=1.6)
    for i, panel in enumerate(axes[:2].flat, 1):
        world.show(panel, world.functions[:, i], f"Eigenfunction {i + 1}", "RdBu_r")
    rng = np.random.default_rng(0)
    known = rng.choice(world.mdp.num_states, 210, replace=False)
    noisy = world.values[known] + rng.normal(0, 0.25 * world.values.std(), len(known))
    fits = {
        "Optimal values": world.values,
        "Fit with 5 eigenfunctions": world.fit(world.functions[:, :5]),
        "Fit with 20 eigenfunctions": world.fit(world.functions),
        "With 20, from noisy values of a tenth of the states": world.functions
        @ pvf.fit_values(world.basis, known, noisy).numpy(),
    }
    for panel, (title, values) in zip(axes[2:].flat, fits.items(), strict=True):
        world.show(panel, values, title)
    rows = [[title, f"{np.square(fit - world.values).mean() / world.values.var():.2g}"] for title, fit in fits.items()]
    harness.table(["Five rooms", "mean squared error / variance"], rows[1:])
    harness.save(figure, "2005_figure_5", args)


def main(args: argparse.Namespace) -> None:
    for draw in (figure_1, figure_2, figure_3, figure_4, figure_5):
        draw(args)

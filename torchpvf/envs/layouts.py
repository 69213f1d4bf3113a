"""Worlds drawn as text.

``X`` or ``#`` is a wall and a space or ``.`` is free; ``S`` marks starts and ``G`` goals. ``+`` is a doorway,
which is not a state: a move into it comes out on the far side. ``<``, ``>``, ``^`` and ``v`` are doorways that
open one way only.
"""

from pathlib import Path

import numpy as np

MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]])  # up, right, down, left, as (row, column)
ARROWS = "^>V<"
FLOOR = " SG"


def rooms_in_a_row(count: int, height: int, width: int) -> str:
    """Rooms joined by a doorway in the middle of each shared wall, with the goal in the top right corner."""
    rows = ["X" + ("+" if row == height // 2 else "X").join([" " * width] * count) + "X" for row in range(height)]
    rows[0] = rows[0][:-2] + "GX"
    return "\n".join(["X" * len(rows[0]), *rows, "X" * len(rows[0])])


LAYOUTS = {
    "open": rooms_in_a_row(1, 10, 10),
    "two_rooms": rooms_in_a_row(2, 9, 5),
    "five_rooms": rooms_in_a_row(5, 21, 20),
    "four_rooms": """
XXXXXXXXXXXXX
X     X    GX
X     X     X
X     X     X
X           X
X     X     X
XX XXXXXXXXXX
X     X     X
X     X     X
X     X     X
X           X
X     X     X
XXXXXXXXXXXXX""",
    "one_way_rooms": """
XXXXXXXXXXXXXXXXX
X       X       X
X       >       X
X       >       X
X       >       X
X       >       X
X       >       X
X       X       X
XX^^^^^XXXvvvvvXX
X       X       X
X       <       X
X       <       X
X       <       X
X       <       X
X       <       X
XG      X       X
XXXXXXXXXXXXXXXXX""",
    "maze": """
XXXXXXXXXXXXX
XS    X     X
XXXXX X XXX X
X     X X   X
X XXXXX X XXX
X       X   X
X XXXXXXXXX X
X X       X X
X X XXXXX X X
X   X  GX   X
XXXXX XXXXX X
X           X
XXXXXXXXXXXXX""",
    "three_arms": """
XXXXXXXXXXXXXXXXXXXXXXXXXX
X                       GX
X                        X
X                        X
X                        X
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXX    XXXXXXXXXXX
XXXXXXXXXXXXXXXXXXXXXXXXXX""",
}


def read_layout(layout: str | Path, goal: tuple[int, int] | None = None) -> np.ndarray:
    """The characters ``(rows, columns)`` of a named layout, a text file, or the text itself.

    Short lines are filled up with wall. ``goal``, a ``(row, column)``, replaces the layout's own goals.
    """
    text = LAYOUTS.get(str(layout), str(layout))
    if "\n" not in text and (isinstance(layout, Path) or set(text.upper()) - set(f"X#.+{FLOOR}{ARROWS}")):
        try:
            text = Path(layout).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ValueError(f"layout is neither one of {', '.join(LAYOUTS)} nor a UTF-8 file: {error}") from None
    lines = text.upper().replace("#", "X").splitlines()
    walled = all(line.strip().startswith("X") and line.strip().endswith("X") for line in lines if line.strip())
    if walled:  # blanks outside the walls are indentation and padding, not floor
        lines = [line.rstrip() for line in lines if line.strip()]
        indent = min((len(line) - len(line.lstrip()) for line in lines), default=0)
        lines = [line[indent:].lstrip().rjust(len(line) - indent, "X") for line in lines]
    lines = [line.replace(".", " ") for line in lines if line]
    for number, line in enumerate(lines, 1):
        if unknown := set(line) - set(f"X+{FLOOR}{ARROWS}"):
            raise ValueError(f"layout, row {number}: {min(unknown)!r} is not one of X # . S G + < > ^ v or a space")
    grid = np.array([list(line.ljust(max(map(len, lines)), "X")) for line in lines], str)
    if not np.isin(grid, list(FLOOR)).any():
        raise ValueError("layout has no free cell")
    if goal is not None:
        if list(goal) not in np.argwhere(np.isin(grid, list(FLOOR))).tolist():
            raise ValueError(f"goal {goal} is not the (row, column) of a free cell")
        grid[grid == "G"] = " "
        grid[tuple(goal)] = "G"
    return grid


def start_cells(grid: np.ndarray) -> np.ndarray:
    """A mask of the cells marked ``S`` or, if none is, of all plain floor."""
    return grid == ("S" if (grid == "S").any() else " ")

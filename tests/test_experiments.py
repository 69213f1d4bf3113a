from argparse import Namespace

import numpy as np

from experiments import continuous_2006


def test_the_quick_table_says_what_was_run(monkeypatch, capsys):
    monkeypatch.setattr(continuous_2006, "lengths", lambda task, changes, walks, args: np.array([walks, walks]))
    continuous_2006.compare_defaults(Namespace(quick=True))
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "pendulum" in line or "car" in line]
    assert len(rows) == 4
    assert all(row[2] == row[4] for row in rows)  # the walks that it prints, and those that it asked for

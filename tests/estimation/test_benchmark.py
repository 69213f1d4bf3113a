"""The benchmark's exact truths, and its table."""

import re
from argparse import Namespace

import pytest

from benchmarks.trust.__main__ import estimates
from benchmarks.trust.tables import Table


def test_the_best_return_of_frozen_lake():
    table = Table("FrozenLake-v1")
    assert table.truth(table.chances(0)) == pytest.approx(table.q[0].max(), abs=2e-3)


def test_quick_table_of_estimates(tmp_path, capsys):
    estimates(Namespace(quick=True, seed=0, out=tmp_path, workers=1, address=None))
    row = re.search(r"\| FrozenLake-v1 \|[^|]+\|[^|]+\| (\d+) of 30 \| (\d+) ", capsys.readouterr().out)
    supported, covered = map(int, row.groups())
    assert 3 <= supported == covered  # two of the three short logs never saw the goal

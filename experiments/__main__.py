"""Redraw the figures of Mahadevan (2005) and of Mahadevan, Maggioni, Ferguson and Osentoski (2006)."""

from benchmarks import harness
from experiments import continuous_2006, discrete_2005

PAPERS = {"2005": discrete_2005.main, "2006": continuous_2006.main, "defaults": continuous_2006.compare_defaults}

if __name__ == "__main__":
    arguments = harness.parser("experiments", __doc__, PAPERS).parse_args()
    for paper in arguments.only:
        PAPERS[paper](arguments)

"""Estimates and policies from logs, against the truth and against d3rlpy."""

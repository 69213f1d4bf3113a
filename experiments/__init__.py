"""The founding papers' experiments. Run ``python -m experiments`` from the repository's root."""

"""Aids for a deep agent in any framework: a warm start, and an exploration bonus."""

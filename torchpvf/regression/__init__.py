"""Least squares on features: one factored ridge, and the sums that it needs, added up over processes."""

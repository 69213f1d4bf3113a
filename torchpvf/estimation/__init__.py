"""Off-policy evaluation: what a policy would earn, judged from a log alone."""

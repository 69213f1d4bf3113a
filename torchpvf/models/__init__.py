"""Models of what actions do to states and rewards."""

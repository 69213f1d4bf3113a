"""Experience: what it is, how it is collected, and how it is read from files."""

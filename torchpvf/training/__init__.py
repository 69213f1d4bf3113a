"""Training runs: their configuration and folders, the Lightning modules, and TensorBoard logging."""

"""Learning control on fixed features: the heads and their solvers, the agent, and the RPI loop."""

# Continuous rooms with thin walls, on a graph of the observed moves.
env: torchpvf/ContinuousRooms-v0
total_steps: 80000        # the first half is a random walk, from which the graph is built
basis:
  edges: transitions
  num_features: 50

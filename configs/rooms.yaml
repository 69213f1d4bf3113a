# Continuous rooms with thin walls, on a graph of the observed moves.
env: torchpvf/ContinuousRooms-v0
total_steps: 40000
basis:
  edges: transitions
  num_features: 50

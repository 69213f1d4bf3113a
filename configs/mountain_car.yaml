# Mahadevan et al. (2006): Figure 1's algorithm with Table 1's settings for the mountain car.
env: torchpvf/MountainCar-v0
total_steps: 49500        # a cap; Table 1 goes up to 550 walks
eval_episodes: 10
eval_env_kwargs:
  start: valley
explore:
  num_walks: 300          # T
  walk_length: 90         # N
basis:
  name: spectral
  num_landmarks: 500      # Z
  sampling: random
  scaling: standard       # not in the paper; unscaled, distance would ignore the velocity
  edges: knn
  num_neighbors: 25       # k
  weights: gaussian
  operator: normalized    # O, GraphMarkov
  num_features: 100       # P
head:
  solver: exact
  gamma: 0.99
  tolerance: 1e-3         # ε

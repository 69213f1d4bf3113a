# Mahadevan et al. (2006): Figure 1's algorithm with Table 1's settings for the inverted pendulum.
env: torchpvf/InvertedPendulum-v0
total_steps: 300000       # a cap of T × N; random walks fall within about ten steps
eval_episodes: 10
explore:
  num_walks: 600          # T
  walk_length: 500        # N
basis:
  name: spectral
  num_landmarks: 500      # Z
  sampling: random
  scaling: [3, 1]         # not in the paper; the first author's later code scales the angle by 3
  edges: knn
  num_neighbors: 50       # k
  weights: gaussian
  operator: normalized    # O, GraphMarkov
  num_features: 50        # P
head:
  solver: exact
  gamma: 0.95
  tolerance: 1e-5         # ε

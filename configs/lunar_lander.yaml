# LSPI on LunarLander, which needs the box2d extra. The defaults would learn this task in a model instead. Plain LSPI
# overrates hovering, so this file adds softness, follows real returns for longer, and smooths more.
env: LunarLander-v3
total_steps: 100000
basis:
  num_landmarks: 350
head:
  softness: 0.45
  trace_decay: 0.93
  trace_cut: 0
  ridge: 0.2
  advantage_ridge: 20
  caution: 1.5
  action_caution: 0
  recency: 2
  lookahead: 0
  max_iterations: 10
  max_samples: 100000
explore:
  epsilon: 0.2
  max_hold: 3
  walk_length: 600

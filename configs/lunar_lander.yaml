# LunarLander needs the box2d extra. With the defaults it overrates hovering, so this file keeps the softness
# and ε from fading, follows real returns for longer, and smooths more.
env: LunarLander-v3
total_steps: 100000
basis:
  num_landmarks: 300
head:
  softness: 0.45
  trace_decay: 0.85
  trace_cut: 0
  ridge: 0.5
  advantage_ridge: 20
  caution: 0.5
  max_iterations: 15
  max_samples: 60000
explore:
  epsilon: 0.1
  max_hold: 4

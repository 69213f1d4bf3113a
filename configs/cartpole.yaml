# The defaults need nothing but the environment. A run's own config.yaml lists every setting.
env: CartPole-v1
total_steps: 10000

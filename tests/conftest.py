import os
import signal

import pytest
import torch

import torchpvf as pvf

torch.set_num_threads(1)  # the tests run in two processes
os.environ.update(OMP_NUM_THREADS="1", SDL_VIDEODRIVER="dummy")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored


@pytest.fixture(scope="session")
def cartpole():
    return pvf.collect("CartPole-v1", num_steps=600, seed=0)


@pytest.fixture(scope="session")
def cartpole_agent():
    return pvf.train("CartPole-v1", total_steps=1_500, seed=0)

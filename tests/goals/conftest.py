import pytest

import torchpvf as pvf


@pytest.fixture(scope="session")
def pendulum_model():
    return pvf.SpectralModel().fit(pvf.collect("Pendulum-v1", 8_000, seed=0))

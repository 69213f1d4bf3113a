import dataclasses
import inspect

import pytest

from torchpvf.options import Count, Fraction, Options, takes


class Settings(Options):
    gamma: Fraction = 0.99
    _: dataclasses.KW_ONLY
    steps: Count | None = None


class Learner:
    @takes(Settings)
    def __init__(self, options):
        self.options = options


def test_fields_are_the_constructors_arguments():
    assert list(inspect.signature(Learner).parameters) == ["gamma", "steps"]
    assert Learner("0.5", steps="3").options == Settings(0.5, steps=3)
    with pytest.raises(TypeError, match="positional"):
        Learner(0.5, 3)


@pytest.mark.parametrize("bad", [0, "many", True])
def test_options_are_frozen_and_always_checked(bad):
    with pytest.raises(dataclasses.FrozenInstanceError):
        Settings().steps = 2
    with pytest.raises(ValueError, match=f"steps={bad!r} is not valid"):
        dataclasses.replace(Settings(), steps=bad)

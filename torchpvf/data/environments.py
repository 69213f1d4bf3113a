"""Making environments, and holding them while they are in use."""

import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from torchpvf.data.copies import OLD_API, Copies, SingleCopies, layers
from torchpvf.data.layout import has_keys
from torchpvf.data.spaces import Spaces
from torchpvf.data.vector import VectorCopies
from torchpvf.options import convert

EnvLike = str | gym.Env[Any, Any] | VectorEnv | Callable[..., Any]  # type: ignore[type-arg, unused-ignore]
LIMIT = "_max_episode_steps"  # TimeLimit's attribute; an environment from a callable may have no spec
NO_LIMIT = sys.maxsize
_LAST_POOL: "WeakValueDictionary[int, EnvPool]" = WeakValueDictionary()  # by the id of its first environment


def make_env(env: EnvLike, kwargs: Mapping[str, Any] | None = None) -> Any:
    """The environment for an id (``"CartPole-v1"``, ``"module:Id"``), a callable or an instance."""
    if isinstance(env, str):
        try:
            return gym.make(env, **{"disable_env_checker": True, **(kwargs or {})})
        except (gym.error.Error, ImportError, TypeError) as error:
            hint = "use a registered id such as CartPole-v1, or module:Id for your own"
            hint = f" ({hint})" if isinstance(error, gym.error.UnregisteredEnv) else ""
            raise ValueError(f"cannot make the environment '{env}': {error}{hint}") from None
    is_instance = isinstance(env, gym.Env | VectorEnv) or not callable(env)
    if is_instance and kwargs:
        raise ValueError(f"env_kwargs={dict(kwargs)} cannot apply to an environment that is made already")
    made = env if is_instance else env(**kwargs or {})  # type: ignore[operator]
    if any(base.__module__ == "gym.core" for base in type(made).__mro__):
        raise ValueError(f"{OLD_API}; derive it from gymnasium.Env")
    if not isinstance(made, gym.Env | VectorEnv):
        raise ValueError(
            "env must be a Gymnasium id, environment or vector environment, or a callable that returns one, "
            f"not {type(made).__name__}"
        )
    return made


class EnvPool:
    """An environment in use. ``close`` closes what the pool made, and leaves an instance as it was given.

    Args:
        max_episode_steps: Replaces the environment's time limit.

    Attributes:
        spaces: Of the rows and actions that pass through. Assign ``spaces.binned()`` to enumerate a Box.
    """

    def __init__(
        self,
        env: EnvLike,
        env_kwargs: Mapping[str, Any] | None = None,
        action_bins: int | None = None,
        *,
        max_episode_steps: int | None = None,
    ) -> None:
        self.env, self.env_kwargs, self.envs = env, dict(env_kwargs or {}), list[Any]()
        asked = self.env_kwargs.get("max_episode_steps") if isinstance(env, str) else None
        self._limit: int = max_episode_steps or (NO_LIMIT if asked == -1 else asked) or 0
        with ExitStack() as self._cleanup:
            began, first = time.perf_counter(), self._make()
            self.copies: Copies
            if isinstance(first, VectorEnv):
                self.copies = VectorCopies(first)
            else:
                self.copies = SingleCopies(first, self._make, time.perf_counter() - began)
            self.spaces = self.copies.spaces
            if action_bins is not None:
                self.spaces = Spaces.of(
                    _observation_space(first), self.copies.action_space, convert("action_bins", action_bins, int)
                )
            self._cleanup = self._cleanup.pop_all()
        self.release()

    def _make(self) -> Any:
        made = make_env(self.env, self.env_kwargs)
        if self.envs and made.unwrapped is self.envs[0].unwrapped:  # an instance, or a callable that returns one
            return None
        if made is not self.env:
            self._cleanup.callback(made.close)
        self.envs.append(made)
        limits = _time_limits(made)
        for limit, change in limits if self._limit else ():
            if change is not None:
                change(self._limit)
                self._cleanup.callback(change, limit)
            elif limit < self._limit:
                raise ValueError(f"this environment ends episodes at {limit} steps; make it with a longer limit")
        limit = self._limit or min((limit for limit, _ in limits), default=NO_LIMIT)
        self.time_limit: int | None = None if limit == NO_LIMIT else limit
        return made

    def release(self) -> None:
        """Note how the environment stands, before other code gets a chance to use the same instance."""
        _LAST_POOL[id(self.envs[0].unwrapped)], self._elapsed = self, _elapsed_steps(self.envs[0])

    @property
    def disturbed(self) -> bool:
        """Whether another pool, or the count of its time limit, says that it may have been used since ``release``."""
        first = self.envs[0]
        unseen = first is self.env and 0 in self._elapsed  # a reset would leave the count as it is
        return unseen or _LAST_POOL.get(id(first.unwrapped)) is not self or self._elapsed != _elapsed_steps(first)

    def adopt(self, spaces: Spaces, mine: str) -> None:
        """From now on use the column order and the bins of ``spaces``, which belong to ``mine`` and must fit."""
        own = self.copies.spaces
        spaces.require_fit(own, mine)
        self.copies.order = spaces.column_order(own.columns)
        layout = own.layout if self.copies.order is None else spaces.layout
        names = None if has_keys(layout) else spaces.obs_names
        self.spaces = replace(self.spaces, layout=layout, obs_names=names, action_names=spaces.action_names)
        if own.action_low and spaces.action_table:
            self.spaces = self.spaces.with_table(spaces.enumerated)

    def vectorized(self, size: int) -> Copies | None:
        """The environment's own vectorised version, where it is known to match: Gymnasium's CartPole, and ours."""
        spec = self.envs[0].spec if isinstance(self.env, str) else None
        known = spec and str(spec.vector_entry_point).startswith(("torchpvf.", "gymnasium.envs.classic_control."))
        if not spec or not known or spec.additional_wrappers or self.env_kwargs.get("render_mode"):
            return None
        # `make_vec` hands everything on to the environment, whereas `make` keeps these two.
        kwargs = {**self.env_kwargs, "max_episode_steps": self.time_limit or NO_LIMIT}
        kwargs.pop("disable_env_checker", None)
        copies = VectorCopies(gym.make_vec(spec.id, size, **kwargs))
        self._cleanup.callback(copies.env.close)
        copies.order = self.copies.order
        return copies

    def close(self) -> None:
        self._cleanup.close()


def _elapsed_steps(env: Any) -> list[int | None]:
    return [getattr(layer, "_elapsed_steps", None) for layer in layers(env)]


def _observation_space(env: Any) -> Any:
    return env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space


def _time_limits(env: Any) -> list[tuple[int, Callable[[int], None] | None]]:
    """Each time limit in an environment, with the way to change it if there is one."""
    base = env.unwrapped
    if isinstance(base, SyncVectorEnv):
        return [limit for one in base.envs for limit in _time_limits(one)]
    if isinstance(base, AsyncVectorEnv):  # asking a worker for an attribute that it lacks would end it
        limited = all(base.call("has_wrapper_attr", LIMIT))
        limits = set(base.get_attr(LIMIT)) if limited else set()
        return [(min(limits), partial(base.set_attr, LIMIT) if len(limits) == 1 else None)] if limits else []
    if isinstance(base, VectorEnv):
        limit = getattr(base, "max_episode_steps", None)
        return [(limit, partial(setattr, base, "max_episode_steps"))] if limit else []
    return [(limit, partial(setattr, layer, LIMIT)) for layer in layers(env) if (limit := getattr(layer, LIMIT, None))]

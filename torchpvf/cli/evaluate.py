"""``torchpvf evaluate``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torchpvf import io
from torchpvf.control.agent import LinearAgent
from torchpvf.data.film import write_gif
from torchpvf.data.rollouts import evaluate
from torchpvf.options import refuse_unknown
from torchpvf.training.config import overridden, read_settings
from torchpvf.training.folder import RunFolder


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    path = Path(arguments.agent)
    folder = RunFolder(path if path.is_dir() else path.parent)
    agent = io.load(folder.agent if path.is_dir() else path)
    if not isinstance(agent, LinearAgent):
        raise ValueError(f"{path} holds a basis, which has no policy; train one on it with --basis {path}")
    given = overridden({}, overrides)
    refuse_unknown(given, ["env", "env_kwargs"])
    saved = read_settings(folder.config) if folder.config.is_file() else {}
    env, kwargs = given.get("env") or saved.get("env"), given.get("env_kwargs") or {}
    if env is None:
        raise ValueError(f"give --env: no config.yaml beside {path} names an environment")
    if env == saved.get("env"):
        kwargs = {**(saved.get("env_kwargs") or {}), **(saved.get("eval_env_kwargs") or {}), **kwargs}
    result = evaluate(agent, env, arguments.num_episodes, seed=arguments.seed, env_kwargs=kwargs)
    returns = result.returns
    print(f"Return: {returns.mean():.1f} ± {returns.std():.1f} over {len(returns)} episodes of {env}", end=" ")
    print(f"(from {returns.min():.1f} to {returns.max():.1f}; mean length {result.lengths.mean():.1f})")
    if arguments.gif:
        write_gif(agent, env, arguments.gif, seed=arguments.seed, env_kwargs=kwargs)
        print(f"GIF:    {arguments.gif}")
    return 0

"""``torchpvf evaluate``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torchpvf.data.film import write_gif
from torchpvf.data.rollouts import evaluate
from torchpvf.options import convert, refuse_unknown
from torchpvf.training.config import ENV_KWARGS, overridden, read_settings
from torchpvf.training.environment import env_arguments, require_named
from torchpvf.training.folder import RunFolder
from torchpvf.training.saved import load_agent


def main(arguments: Namespace, overrides: dict[str, Any]) -> int:
    given = overridden({}, overrides)
    refuse_unknown(given, ["env", "env_kwargs"])
    path = Path(arguments.agent).expanduser()
    folder = RunFolder(path if path.is_dir() else path.parent)
    agent = load_agent(path)
    saved = read_settings(folder.config) if folder.config.is_file() else {}
    env, kwargs = given.get("env") or saved.get("env"), convert("env_kwargs", given.get("env_kwargs") or {}, dict)
    if env is None:
        raise ValueError(f"give --env: no config.yaml beside {path} names an environment")
    if env == saved.get("env"):
        for name in reversed(ENV_KWARGS):
            kwargs = convert(name, saved.get(name) or {}, dict) | kwargs
    require_named({"env": convert("env", env, str), "env_kwargs": kwargs}, given, folder.config)
    kwargs = env_arguments(env, kwargs)
    result = evaluate(agent, env, arguments.num_episodes, seed=arguments.seed, env_kwargs=kwargs)
    returns = result.returns
    print(f"Return: {returns.mean():.1f} ± {returns.std():.1f} over {len(returns)} episodes of {env}", end=" ")
    print(f"(from {returns.min():.1f} to {returns.max():.1f}; mean length {result.lengths.mean():.1f})")
    if arguments.gif:
        write_gif(agent, env, arguments.gif, seed=arguments.seed, env_kwargs=kwargs)
        print(f"GIF:    {arguments.gif}")
    return 0

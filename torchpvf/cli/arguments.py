"""The command line's grammar."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from torchpvf import __version__

MORE = """\
Any setting of a configuration file is also a flag, and flags win:
  --basis.num_features 30   --head.gamma 0.95   --explore.num_envs 8
  --env_kwargs.g 9.81       --columns.terminated done
A run's config.yaml lists them all."""

TEXT_SETTINGS = ("env", "data", "prior_data", "start_from", "log_dir", "basis", "head")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see --help)")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings")
    for flag, metavar, text in [
        ("env", "ID", "a Gymnasium id, or module:Id"),
        ("data", "FILE", "train offline on a log"),
        ("total_steps", "N", "environment steps (10000)"),
        ("target_return", "R", "stop once an evaluation reaches this"),
        ("start_from", "RUN", "go on from a run's folder or a saved agent"),
        ("prior_data", "FILE", "start an online run from a log"),
        ("seed", "N", "(0)"),
        ("log_dir", "DIR", "where run folders go (logs)"),
        ("basis", "NAME", "spectral, kernel, tabular, wavelet, neural, rbf, fourier, polynomial, one_hot, or a .pt"),
        ("action_bins", "N", "cut each dimension of a Box action into this many values"),
        ("eval_episodes", "N", "episodes in each evaluation; 0 for none (20)"),
        ("devices", "N", "data-parallel processes (1)"),
    ]:
        parser.add_argument(f"--{flag}", dest=f"set_{flag}", metavar=metavar, help=text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torchpvf", description="Proto-value functions and least-squares control.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="learn a basis and a policy", usage="%(prog)s [options]", epilog=MORE)
    _add_settings(train)
    train.add_argument("--resume", metavar="DIR", help="continue the run in this folder")

    evaluate = commands.add_parser("evaluate", help="run a trained agent", usage="%(prog)s AGENT [options]")
    evaluate.add_argument("agent", metavar="AGENT", help="a run's folder, or a saved agent")
    evaluate.add_argument(
        "--env", dest="set_env", metavar="ID", help="by default the run's; see also --env_kwargs.NAME"
    )
    evaluate.add_argument("--num_episodes", type=int, default=100, metavar="N", help="(100)")
    evaluate.add_argument("--seed", type=int, default=0, metavar="N", help="(0)")
    evaluate.add_argument("--gif", metavar="FILE", help="also film one episode")

    estimate = commands.add_parser(
        "estimate", help="judge an agent from a log", usage="%(prog)s AGENT --data FILE [options]"
    )
    estimate.add_argument("agent", metavar="AGENT", help="a run's folder, or a saved agent")
    estimate.add_argument(
        "--data", required=True, metavar="FILE", help="best one that it was not trained on; see also --columns.ROLE"
    )
    estimate.add_argument("--gamma", type=float, metavar="G", help="the discount (0.99)")
    estimate.add_argument("--horizon", type=int, metavar="N", help="count only so many steps")
    estimate.add_argument("--starts", choices=["episodes", "anywhere"], help="where the return is counted from")
    estimate.add_argument("--seed", type=int, default=0, metavar="N", help="(0)")

    sweep = commands.add_parser("sweep", help="train over seeds and settings", usage="%(prog)s [options]", epilog=MORE)
    _add_settings(sweep)
    sweep.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4], metavar="N", help="(0 to 4)")
    sweep.add_argument("--grid", nargs="+", action="extend", default=[], metavar="NAME=A,B", help="settings to vary")
    sweep.add_argument("--workers", type=int, default=-1, metavar="N", help="local processes (one a core)")
    sweep.add_argument("--address", help="a Dask scheduler to use instead")
    return parser


def parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The command's own arguments, and the settings that its flags override."""
    arguments, extra = _parser().parse_known_args(argv)
    texts = {name[4:]: text for name, text in vars(arguments).items() if name.startswith("set_") and text is not None}
    words = iter(extra)
    for word in words:
        name, equals, text = word.removeprefix("--").partition("=")
        text = text if equals else next(words, "--")
        if not word.startswith("--") or text.startswith("--"):
            raise ValueError(f"'{word}' is not a flag with a value, such as --env CartPole-v1 (see --help)")
        texts[name] = text
    from torchpvf.training.syntax import parse_flag

    return arguments, {
        name: text if name in TEXT_SETTINGS else parse_flag(text, f"--{name}") for name, text in texts.items()
    }

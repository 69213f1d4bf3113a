"""Train an agent: the same as ``torchpvf train``. See ``python train.py --help``."""

import sys

from torchpvf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

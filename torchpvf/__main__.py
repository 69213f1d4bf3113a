import sys
from pathlib import Path

if __name__ == "__main__":
    if not sys.flags.safe_path and sys.path[0] == str(Path.cwd()):
        del sys.path[0]  # `python -m` puts it first, where the files of a received folder would pass for libraries

    from torchpvf.cli import main

    sys.exit(main())

import sys

from torchpvf.cli import main

sys.exit(main())

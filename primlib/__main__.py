"""`python -m primlib` is the command line."""

import sys

from primlib.cli import main

if __name__ == "__main__":
    sys.exit(main())

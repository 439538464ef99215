"""``python -m ams_mm`` is the ``ams`` command."""

import sys

from ams_mm.cli import main

if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python
"""OpenMMLab's usual entry point: the same as ``ams test``."""

import sys

from ams_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))

#!/usr/bin/env python
"""OpenMMLab's usual entry point: the same as ``ams train``."""

import sys

from ams_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

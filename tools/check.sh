#!/usr/bin/env bash
# Usage: check.sh [ARGUMENTS OF pytest]
# Runs every check, first installing the project and its development tools into .venv if need be.
set -euo pipefail
source "$(dirname "$0")/environment.sh" dev
cd "$checkout"
ruff check
ruff format --check
mypy
lint-imports
OMP_NUM_THREADS=1 exec pytest --numprocesses 2 --dist loadfile "$@"

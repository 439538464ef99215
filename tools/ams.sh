#!/usr/bin/env bash
# Usage: ams.sh COMMAND [ARGUMENTS]
# Runs an ams command, first installing the project into .venv if need be.
set -euo pipefail
source "$(dirname "$0")/environment.sh" all
exec ams "$@"

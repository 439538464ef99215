#!/usr/bin/env bash
# Usage: dist_train.sh CONFIG PROCESSES [ARGUMENTS OF train.py]
set -euo pipefail
exec bash "$(dirname "$0")/launch.sh" "${2:?usage: dist_train.sh CONFIG PROCESSES [...]}" train "$1" "${@:3}"

#!/usr/bin/env bash
# Usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [ARGUMENTS OF test.py]
set -euo pipefail
exec bash "$(dirname "$0")/launch.sh" "${3:?usage: dist_test.sh CONFIG CHECKPOINT PROCESSES [...]}" test "$1" "$2" "${@:4}"

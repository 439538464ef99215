#!/usr/bin/env bash
# Usage: launch.sh PROCESSES COMMAND [ARGUMENTS]
# Runs an ams command in PROCESSES processes on this node. Several nodes set NNODES, NODE_RANK, MASTER_ADDR and PORT.
set -euo pipefail
export MKL_NUM_THREADS=${MKL_NUM_THREADS:-${OMP_NUM_THREADS:-1}}  # MMEngine would set it to 1, with a warning
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$1" --nnodes "${NNODES:-1}" \
    --node-rank "${NODE_RANK:-0}" --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    -m ams_mm "${@:2}" --launcher pytorch

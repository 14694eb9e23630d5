#!/bin/bash
# Diagnoses an unmodified PyTorch job, with no server: each node writes its
# telemetry to a shared disk. While the job runs, or afterwards:
#
#   steplens report steplens-JOBID        or        steplens serve steplens-JOBID
#
# Submit it as: sbatch train.sbatch train.py ARGUMENTS...
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --requeue
set -euo pipefail

spool=$SLURM_SUBMIT_DIR/steplens-$SLURM_JOB_ID
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

status=0
srun steplens run --spool "$spool" --kill-on-hang 10m -- \
	torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
	--rdzv-backend c10d --rdzv-endpoint "$head_node:29500" --rdzv-id "$SLURM_JOB_ID" "$@" || status=$?

steplens report "$spool" || true
exit "$status"

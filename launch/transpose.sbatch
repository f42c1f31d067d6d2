#!/usr/bin/env bash
# Usage: sbatch [--nodes N] transpose.sbatch [OPTIONS OF meshfuse transpose]
# Checks the job's transports, and then sweeps over its ranks. MESHFUSE names the command, if that is not on the PATH.
#SBATCH --job-name=meshfuse
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=00:30:00
set -euo pipefail

# Every task must see all its host's GPUs, or it cannot map its peers' memory.
start=(srun --mpi=pmix --gpu-bind=none --kill-on-bad-exit=1 "${MESHFUSE:-meshfuse}")
(($#)) || set -- --scaling strong --shape 1024x1024x1024 --type c64

"${start[@]}" doctor
"${start[@]}" transpose --csv "transposes-$SLURM_JOB_ID.csv" "$@"

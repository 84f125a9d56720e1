#!/usr/bin/env bash
# With voicespace on the PATH: sbatch deploy/study.sbatch STUDY.toml
# The study runs on this job's cores, and listens on loopback alone. To use more nodes, give the study a
# [cluster] table with kind = "slurm": this job then only steers, and one core is enough.
#SBATCH --job-name=voicespace-study
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

exec voicespace run "${1:?Name the study file}"

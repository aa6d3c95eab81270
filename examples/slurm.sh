#!/usr/bin/env bash
# Scores one dataset locally, then as a SLURM job. Run it on a login node, in a directory that the
# compute nodes share. Arguments are passed to `submit`: examples/slurm.sh --queue short
set -euo pipefail

dask-pairs generate few labels --rows 1M --file-rows 100k
dask-pairs score labels --truth truth --pred pred --output laptop.json

# Without --wait, this returns as soon as the job is queued.
dask-pairs submit slurm labels --truth truth --pred pred --output cluster.json \
    --jobs 2 --cores 1 --memory 2GB --walltime 00:10:00 --wait "$@"

# Any score that needs no table can be computed later, without the data.
dask-pairs show cluster.json --scores hubert_gamma,adjusted_mutual_info

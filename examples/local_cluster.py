"""Score files on a local Dask cluster of worker processes.

Equivalent command line:

    dask-pairs score labels --truth truth --pred pred --workers 2 --memory-limit 2GB

Next, slurm.sh scores these files as a batch job. docs/clusters.md covers other systems.
"""

import dask_pairs as dp
from dask_pairs.workloads import generate

if __name__ == "__main__":  # Each worker process imports this file again.
    generate("few", "labels", rows=1_000_000, file_rows=100_000)

    # The workers listen on loopback only, use temporary TLS keys, and stop on return.
    # For a Dask cluster that is already running, pass its Client or address as `scheduler`.
    worker_result = dp.evaluate("truth", "pred", data="labels", workers=2, memory_limit="2GB")
    print(worker_result)

    thread_result = dp.evaluate("truth", "pred", data="labels")
    print("Workers agree with threads:", worker_result.pairs == thread_result.pairs)

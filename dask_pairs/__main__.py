"""The entry point of the `dask-pairs` process, with the settings that a library must not change."""

import gc
import os

# Imports allocate about this many objects, which the default threshold would scan repeatedly.
_GC_THRESHOLD = 200_000


def run_cli() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    # Otherwise importing NumPy starts one busy-waiting BLAS thread per core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from dask_pairs.cli import main

    main(prog_name="dask-pairs")


if __name__ == "__main__":
    run_cli()

"""Runs a scoring job on a batch system: one driver job, which submits the worker jobs.

To add a system, subclass `BatchSystem` and register it in `SYSTEMS`.
"""

from dask_pairs.deploy.batch.base import BatchSystem
from dask_pairs.deploy.batch.grid_engine import GridEngine
from dask_pairs.deploy.batch.lsf import Lsf
from dask_pairs.deploy.batch.pbs import Pbs
from dask_pairs.deploy.batch.slurm import Slurm

SYSTEMS: dict[str, BatchSystem] = {
    system.name: system for system in (Slurm(), Pbs(), Lsf(), GridEngine())
}

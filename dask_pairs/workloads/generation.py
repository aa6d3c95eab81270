"""`generate`: validates its arguments, and writes a workload atomically with a manifest."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from dask_pairs.errors import InputError, OptionName
from dask_pairs.model import options
from dask_pairs.workloads.catalog import WORKLOADS, Workload

# Dataset readers skip names that start with an underscore.
_MANIFEST_NAME = "_workload.json"


def generate(
    name: str | Workload,
    output_directory: options.Path,
    rows: int | None = None,
    clusters: int | None = None,
    file_rows: int | None = None,
    seed: int = 0,
) -> Path:
    """Write a sample dataset into `output_directory`, and return that directory.

    `name` is a key of `WORKLOADS` or a `Workload`. `rows`, `clusters` and `file_rows` override its
    row count, cluster count and rows per file; a volume is the cube nearest to `rows`. The labels
    are a function of `seed`. Nothing is written if the directory already contains this dataset.

    Raises InputError for an invalid argument, a directory with other files, or a failed write.
    """
    workload = _resolve_workload(name, rows, clusters, file_rows)
    parameters = {**asdict(workload), "seed": int(seed)}
    del parameters["description"]
    directory = Path(output_directory)
    try:
        if not _has_dataset(directory, parameters):
            # Imported here, so that listing or reusing a workload does not load NumPy and Arrow.
            from dask_pairs.workloads.file_writers import WorkloadWriter

            writer = WorkloadWriter(directory, workload, int(seed))
            manifest = _build_manifest(directory, writer.write_files(), parameters)
            (directory / _MANIFEST_NAME).write_text(json.dumps(manifest))
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror or error}. Choose another directory."
        ) from error
    return directory


def _resolve_workload(
    name: str | Workload, rows: int | None, clusters: int | None, file_rows: int | None
) -> Workload:
    """Look up the workload `name`, and apply the size options that are not None."""
    workload = name if isinstance(name, Workload) else WORKLOADS.get(name)
    if workload is None:
        raise InputError(f"Unknown workload {name!r}. Choose from {', '.join(WORKLOADS)}.")
    for keyword, value in ("rows", rows), ("clusters", clusters), ("file_rows", file_rows):
        if value is None:
            continue
        option = OptionName(keyword)
        if not (hasattr(value, "__index__") and 1 <= value <= 10**15):
            raise InputError(t"{option} must be an integer from 1 to 10^15, not {value!r}.")
        if workload.layout == "volume" and keyword != "rows":
            raise InputError(t"A volume is two files of fixed-size blocks: omit {option}.")
    return replace(
        workload,
        row_count=int(rows or workload.row_count),
        cluster_count=int(clusters) if clusters else workload.cluster_count,
        rows_per_file=int(file_rows or workload.rows_per_file),
    )


def _build_manifest(
    directory: Path, names: Iterable[str], parameters: dict[str, object]
) -> dict[str, object]:
    """Return `parameters` with the size in bytes of the files `names` in `directory`."""
    file_sizes = {name: (directory / name).stat().st_size for name in names}
    return {"request": parameters, "bytes": file_sizes}


def _has_dataset(directory: Path, parameters: dict[str, object]) -> bool:
    """Whether `directory` has the dataset of `parameters`. Raises InputError for another one."""
    try:
        manifest_text = (directory / _MANIFEST_NAME).read_bytes()
    except FileNotFoundError:
        return False
    files = filter(Path.is_file, directory.rglob("*"))
    names = {file.relative_to(directory).as_posix() for file in files} - {_MANIFEST_NAME}
    with suppress(ValueError):
        if json.loads(manifest_text) == _build_manifest(directory, names, parameters):
            return True
    raise InputError(
        f"{directory} already contains a different or modified dataset. Remove it, or choose "
        "another."
    )

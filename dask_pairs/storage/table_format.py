"""The saved table format: Parquet parts, and a manifest that is written last and lists them."""

import json
from collections.abc import Mapping
from os import PathLike

import pyarrow as pa

from dask_pairs.storage.filesystem import Location
from dask_pairs.storage.staged_dataset import DatasetWriter, StagedPart

FORMAT_VERSION = 1
MANIFEST_NAME = "_dask_pairs_table.json"
# The key of a part's JSON metadata in its Arrow schema.
PART_METADATA_KEY = b"dask_pairs.table"
FLAG_COLUMN_SUFFIX = "_mark"


class TableWriter(DatasetWriter):
    """Writes the dataset of `save_table`. Tasks call `write_part`."""

    _METADATA_KEY = PART_METADATA_KEY

    def __init__(self, directory: str | PathLike[str], *, replace_unfinished: bool = False) -> None:
        super().__init__(directory, "save_table", replace_unfinished=replace_unfinished)

    def write_part(self, name: str, columns: Mapping[str, pa.Array]) -> StagedPart:
        """As `write_table`, with the metadata of a saved table."""
        flagged_columns = [
            column.removesuffix(FLAG_COLUMN_SUFFIX)
            for column in columns
            if column.endswith(FLAG_COLUMN_SUFFIX)
        ]
        metadata = {PART_METADATA_KEY: self._format_json(marked=flagged_columns)}
        table = pa.Table.from_arrays(list(columns.values()), list(columns), None, metadata)
        return self.write_table(name, table)

    def _write_parquet(self, table: pa.Table, sink: pa.NativeFile) -> None:
        import pyarrow.parquet as pq

        pq.write_table(table, sink, write_page_checksum=True)

    def _write_manifest(self, row_counts: Mapping[str, int]) -> None:
        manifest = self._format_json(indent=1, parts=row_counts) + "\n"
        self._reserve_file(MANIFEST_NAME).write_bytes(manifest.encode())

    def _is_dataset_file(self, file: Location) -> bool:
        return file.base_name == MANIFEST_NAME or super()._is_dataset_file(file)

    def _format_json(self, indent: int | None = None, **fields: object) -> str:
        header = {"format": FORMAT_VERSION, "table": self._dataset_id}
        return json.dumps(header | fields, indent=indent)

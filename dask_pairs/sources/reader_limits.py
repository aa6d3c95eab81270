"""Rejects a file whose smallest unit of decoding exceeds the memory limit."""

from dask_pairs.errors import LimitError, OptionName
from dask_pairs.sources.base import BATCH_BYTES, ReadOptions

# The resident size of the process varies between runs.
_MARGIN_MEGABYTES = 20


def validate_unit_bytes(reader_bytes: int, options: ReadOptions, unit: str, layout: str) -> None:
    """Raise LimitError, naming the `unit` and a better `layout`, if `reader_bytes` is too large."""
    if reader_bytes > max(options.max_reader_bytes, 2 * BATCH_BYTES):
        required_bytes = options.memory_limit - options.max_reader_bytes + reader_bytes
        raise LimitError(
            t"{unit} needs about {reader_bytes / 1e6:,.0f} MB. Write the file {layout}, or set "
            t"{OptionName('memory_limit')} to at least "
            t"{required_bytes // 10**6 + _MARGIN_MEGABYTES} MB."
        )

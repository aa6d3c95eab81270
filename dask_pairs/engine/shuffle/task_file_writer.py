"""Writes the blocks and the result of one task, in the format that `task_file` describes."""

import errno
import os
import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from uuid import uuid4

from dask_pairs.engine.shuffle.backend import ShuffleBackend
from dask_pairs.engine.shuffle.base import (
    FileBlock,
    FileLocation,
    MemoryBlock,
)
from dask_pairs.engine.shuffle.task_file import (
    BLOCKS_SUFFIX,
    CRC_BYTES,
    PARTIAL_SUFFIX,
    RESULT_SUFFIX,
)
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.records.checksum import build_checksum_index


class TaskFileWriter:
    """Creates each file when it is needed. Only a task with a `task_id` can store its result."""

    def __init__(self, backend: ShuffleBackend, task_id: str | None) -> None:
        self.block_bytes = 0
        self.is_checkpointed = backend.is_checkpoint and task_id is not None
        self._backend, self._task_id = backend, task_id
        self._blocks: list[FileBlock] = []
        self._file: BufferedWriter | None = None
        self._location = FileLocation("")

    def write_block(self, block: MemoryBlock) -> FileBlock:
        """Append `block`. Raises LimitError if the disk is full or fails."""
        index, byte_offset = build_checksum_index(block.words, block.offsets), self.block_bytes
        if self._file is None:
            self._location = self._create_location(BLOCKS_SUFFIX)
        with _translate_write_errors(self._location.path):
            self._file = self._file or open(self._location.path + PARTIAL_SUFFIX, "xb")  # noqa: SIM115
            self._file.writelines([index.data, block.words.data])
        self.block_bytes += index.nbytes + block.words.nbytes
        self._backend.written_bytes += index.nbytes + block.words.nbytes
        shard_count = len(block.offsets) - 1
        self._blocks.append(FileBlock(self._location, byte_offset, shard_count, len(block.words)))
        return self._blocks[-1]

    def commit(self, result: object) -> None:
        """Rename the block file, and store `result` if a later attempt may reuse it."""
        if self._file is not None:
            with _translate_write_errors(self._location.path):
                self._file.close()
                os.rename(self._file.name, self._location.path)
            self._file = None
        may_be_reused = self._task_id and self._blocks and self._backend.may_rerun_tasks
        if self.is_checkpointed or may_be_reused:
            content = pickle.dumps((pickle.dumps(result, protocol=5), self._blocks))
            path = self._create_location(RESULT_SUFFIX).path
            with _translate_write_errors(path), open(path, "xb") as file:
                file.writelines([zlib.crc32(content).to_bytes(CRC_BYTES), content])

    def close(self) -> None:
        """Remove the block file unless it is committed."""
        if self._file is not None:
            with suppress(OSError):
                os.remove(self._file.name)
            with suppress(OSError):
                self._file.close()

    def _create_location(self, suffix: str) -> FileLocation:
        directory = self._backend.get_directory()
        # A task may run twice, and each run's blocks have their own offsets.
        name = f"{self._task_id or ''}-{uuid4().hex}{suffix}"
        return directory._replace(path=os.path.join(directory.path, name))


@contextmanager
def _translate_write_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise LimitError(
            t"The scratch space under {os.path.dirname(os.path.dirname(path))} "
            t"{'is full' if is_full else 'failed'} ({error.strerror}). Set "
            t"{OptionName('scratch')} or {OptionName('checkpoint')} to a directory with more "
            t"free space."
        ) from error

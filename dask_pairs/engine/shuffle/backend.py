"""Keeps the blocks of one process in memory up to a limit, and in files beyond it."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from dask_pairs.engine.shuffle import task_file
from dask_pairs.engine.shuffle.base import FileBlock, FileLocation, LoadedSegments
from dask_pairs.model.options import Path
from dask_pairs.records.word_format import Words
from dask_pairs.storage.scratch import create_scratch_directory


class ShuffleBackend:
    """Creates a directory under `scratch` when a task first needs it. `cleanup` removes that."""

    may_rerun_tasks = False
    """Whether a task may run again within one run, after the loss of a process."""

    def __init__(self, scratch: Path | None, cleanup: ExitStack) -> None:
        self.is_checkpoint = False
        self.directory: FileLocation | None = None
        self.memory_bytes = self._reserved_bytes = 0
        self.written_bytes = 0
        """The size of the blocks that this process has written."""
        self._scratch, self._cleanup = scratch, cleanup
        self._lock = threading.RLock()  # A finalizer may run while it is held.

    def reserve_memory(self, words: Words, free_fraction: float = 0.0) -> bool:
        """Count `words` against `memory_bytes` until it is freed.

        Returns False if that would not leave `free_fraction` of the memory.
        """
        with self._lock:
            if self._reserved_bytes + words.nbytes >= (1 - free_fraction) * self.memory_bytes:
                return False
            self._reserved_bytes += words.nbytes
        weakref.finalize(words, self._release_memory, words.nbytes)
        return True

    def get_directory(self) -> FileLocation:
        """Return the directory for task files, which is created on first use."""
        with self._lock:
            self.directory = self.directory or self._create_directory()
            return self.directory

    def read_segments(
        self, blocks: Sequence[FileBlock], shards: range, max_word_count: int
    ) -> Iterator[LoadedSegments]:
        """Return the records of `shards` in `blocks`. Only iterating waits for them.

        Raises BlockLostError if a file is missing or corrupt.
        """
        if blocks:
            yield task_file.read_segments(blocks, shards, max_word_count)

    def read_result(self, location: FileLocation, verify_blocks: bool) -> bytes:
        """Return the pickled result at `location`. Raises BlockLostError as `read_segments`."""
        return task_file.read_result(location.path, verify_blocks)

    def _create_directory(self) -> FileLocation:
        return FileLocation(self._cleanup.enter_context(create_scratch_directory(self._scratch)))

    def _release_memory(self, byte_count: int) -> None:
        with self._lock:
            self._reserved_bytes -= byte_count

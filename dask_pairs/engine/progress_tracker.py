"""Progress and cancellation of the tasks of one stage."""

import threading
from collections.abc import Callable, Sequence


class TaskCancelled(Exception):
    """Another task failed, or the user interrupted the job."""


class ProgressTracker:
    """Passes the weighted completion of the tasks, from 0 to 1, to `on_progress`."""

    def __init__(self, weights: Sequence[float], on_progress: Callable[[float], None]) -> None:
        self.is_cancelled = False
        self._weights, self._on_progress = weights, on_progress
        self._total_weight = sum(weights) or 1
        self._task_fractions = [0.0] * len(weights)
        self._completed_weight = 0.0
        self._lock = threading.Lock()
        on_progress(0.0)

    def update_task(self, task_index: int, completed_fraction: float) -> None:
        """Record the progress of one task. Raises TaskCancelled if the stage was cancelled."""
        if self.is_cancelled:
            raise TaskCancelled
        with self._lock:
            increase = max(0.0, min(1.0, completed_fraction) - self._task_fractions[task_index])
            self._task_fractions[task_index] += increase
            self._completed_weight += increase * self._weights[task_index]
            self._on_progress(min(1.0, self._completed_weight / self._total_weight))

"""The threads on which `run_async` works."""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable

from ferrule import _native

# Long enough that a steady flow of requests keeps its threads.
_LINGER_SECONDS = 0.2


class _RunQueue:
    """Tasks that start in order, on a bounded number of threads.

    A ThreadPoolExecutor would not do: its threads hold up the exit until every task is done, even after Ctrl-C.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: deque[Callable[[], None]] = deque()
        self._unfinished = 0
        self._threads = 0
        lock = threading.RLock()
        self._has_task = threading.Condition(lock)
        self._is_idle = threading.Condition(lock)

    def submit(self, task: Callable[[], None]) -> None:
        with self._has_task:
            if self._threads < min(self._unfinished + 1, _native.most_async_runs()):
                threading.Thread(target=self._serve, name="ferrule-run", daemon=True).start()
                self._threads += 1
            self._tasks.append(task)
            self._unfinished += 1
            self._has_task.notify()

    def finish_unless_interrupted(self) -> None:
        """At exit, the runs that were asked for are done and call back. After Ctrl-C they are abandoned."""
        if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
        with self._is_idle:
            self._is_idle.wait_for(lambda: self._unfinished == 0)

    def _serve(self) -> None:
        while self._run_next():
            with self._is_idle:
                self._unfinished -= 1
                self._is_idle.notify_all()

    def _run_next(self) -> bool:
        with self._has_task:
            if not self._has_task.wait_for(lambda: self._tasks, _LINGER_SECONDS):
                self._threads -= 1
                return False
            task = self._tasks.popleft()
        try:
            task()
        except BaseException as error:  # A callback's fault must not cost the queue a thread.
            thread = threading.current_thread()
            threading.excepthook(threading.ExceptHookArgs((type(error), error, error.__traceback__, thread)))
        return True


_queue = _RunQueue()
atexit.register(_queue.finish_unless_interrupted)
os.register_at_fork(after_in_child=_queue.reset)
submit_async_run = _queue.submit

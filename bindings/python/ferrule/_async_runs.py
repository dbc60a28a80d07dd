"""The threads on which `run_async` works."""

import os
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ferrule import _native

# Long enough that a steady flow of requests keeps its threads.
_LINGER_SECONDS = 0.2
# How soon a program that has ended is seen to have.
_POLL_SECONDS = 0.02


class QueuedRun(Future[list[Any]]):
    """A callback that waits for another run does that run itself, or callbacks could hold every thread for good."""

    def result(self, timeout: float | None = None) -> list[Any]:
        _queue.help_with(self)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        _queue.help_with(self)
        return super().exception(timeout)


class _Worker(threading.Thread):
    """A thread of the queue."""


class _RunQueue:
    """Tasks that start in order, on a bounded number of threads.

    A ThreadPoolExecutor would not do: its threads hold up the exit until every task is done, even after Ctrl-C. These
    are daemons, and one more thread holds up the exit for them.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: OrderedDict[QueuedRun, Callable[[], None]] = OrderedDict()
        self._unfinished = 0
        self._workers = 0
        self._is_exit_held = False
        self._has_task = threading.Condition()

    def submit(self, future: QueuedRun, task: Callable[[], None]) -> None:
        with self._has_task:
            if not self._is_exit_held:
                threading.Thread(target=self._hold_exit, name="ferrule-exit", daemon=False).start()
                self._is_exit_held = True
            if self._workers < min(self._unfinished + 1, _native.most_async_runs()):
                _Worker(target=self._serve, name="ferrule-run", daemon=True).start()
                self._workers += 1
            self._tasks[future] = task
            self._unfinished += 1
            self._has_task.notify()

    def help_with(self, future: QueuedRun) -> None:
        if isinstance(threading.current_thread(), _Worker):
            with self._has_task:
                task = self._tasks.pop(future, None)
            if task:
                self._run(task)

    def _is_work_left(self) -> bool:
        if threading.main_thread().is_alive():
            return self._workers > 0
        return self._unfinished > 0 and not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)

    def _hold_exit(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            with self._has_task:
                if not self._is_work_left():
                    self._is_exit_held = False
                    return

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._has_task:
            if not self._has_task.wait_for(lambda: self._tasks, _LINGER_SECONDS):
                self._workers -= 1
                return False
            _, task = self._tasks.popitem(last=False)
        self._run(task)
        return True

    def _run(self, task: Callable[[], None]) -> None:
        try:
            task()
        except BaseException as error:  # A callback's fault must not cost the queue a thread.
            thread = threading.current_thread()
            threading.excepthook(threading.ExceptHookArgs((type(error), error, error.__traceback__, thread)))
        with self._has_task:
            self._unfinished -= 1


_queue = _RunQueue()
os.register_at_fork(after_in_child=_queue.reset)
submit_async_run = _queue.submit

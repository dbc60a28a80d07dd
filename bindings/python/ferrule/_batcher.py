"""Running a model for many callers at once."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ferrule import _native
from ferrule._loading import Path
from ferrule._options import SessionOptions
from ferrule._providers import devices_of


class _Answer(Future[list[Any]]):
    """It stays pending until it is done, so that it can be cancelled during its run too."""

    request: _native.Request

    def cancel(self) -> bool:
        self.request.cancel()
        return super().cancel()

    def settle(self, request: _native.Request) -> None:
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(request.outputs())
            except Exception as error:
                self.set_exception(error)


class Batcher:
    """Joins requests that wait at the same time into one run. Each gets the answer that it would get alone.

    batcher = ferrule.Batcher("model.onnx")
    (scores,) = await asyncio.wrap_future(batcher.submit(None, {"image": pixels}))
    """

    def __init__(
        self,
        path: Path,
        options: SessionOptions | None = None,
        providers: Sequence[str] = (),
        *,
        max_batch_size: int = 32,
        max_queue_size: int = 256,
    ) -> None:
        """`max_batch_size` counts the rows of one run, and `max_queue_size` the requests that may wait."""
        devices = devices_of(providers)
        self._batcher = _native.Batcher(path, options or SessionOptions(), devices, max_batch_size, max_queue_size)

    @property
    def engine(self) -> _native.Engine:
        """The compiled model, with its inputs and outputs."""
        return self._batcher.engine

    @property
    def joins_requests(self) -> bool:
        """Whether the graph shows that its rows are independent. If not, the verbose log has said why."""
        return self._batcher.joins_requests

    @property
    def pads_requests(self) -> bool:
        """Whether a mask makes padding harmless, so that requests of different lengths are joined too."""
        return self._batcher.pads_requests

    def usage(self) -> _native.BatcherUsage:
        """Counts of requests and of batches."""
        return self._batcher.usage()

    def submit(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: _native.RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Queues a copy of the inputs, or raises OverloadedError. Cancelling the future stops the request.

        The future's callbacks run on the one thread that hands out all answers, so they must not wait for another.
        """
        answer = _Answer()
        answer.request = self._batcher.submit(output_names, input_feed, run_options, answer.settle)
        return answer

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: _native.RunOptions | None = None,
    ) -> list[Any]:
        """As `InferenceSession.run`."""
        answer = self.submit(output_names, input_feed, run_options)
        try:
            return answer.result()
        finally:
            answer.cancel()  # After Ctrl-C.

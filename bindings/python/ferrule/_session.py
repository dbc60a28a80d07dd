"""Running a model."""

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ferrule import _native
from ferrule._loading import Model, device_of, load, make_loader, provider_of
from ferrule._options import SessionOptions
from ferrule._reports import ModelMetadata, NodeArg


def get_available_providers() -> list[str]:
    """The execution providers that can be used, the CPU last."""
    return [provider_of(device) for device in reversed(_native.available_devices())]


class InferenceSession(_native.Session):
    """A compiled model. `run` may be called from many threads at once.

    session = ferrule.InferenceSession("model.onnx")
    (scores,) = session.run(None, {"image": pixels})
    """

    def __init__(
        self,
        path_or_bytes: Model | _native.Engine,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
    ) -> None:
        """Loads an ONNX model, on which nothing depends afterwards, or an engine file.

        A provider that is absent is passed over with a warning.
        """
        if isinstance(path_or_bytes, _native.Engine):
            if sess_options is not None or providers is not None:
                raise TypeError("an Engine has its options and its providers already")
            super().__init__(path_or_bytes)
            return
        present = []
        for provider in [providers] if isinstance(providers, str) else providers or ():
            name = provider if isinstance(provider, str) else provider[0]
            if device_of(name) in _native.available_devices():
                present.append(name)
            else:
                warnings.warn(f"{name} is not available, and is passed over", stacklevel=2)
        super().__init__(load(make_loader(sess_options or SessionOptions(), present), path_or_bytes))

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: _native.RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Runs on another thread. The input arrays must stay unchanged until the future is done.

        `callback` is then given the outputs, `user_data`, and the text of the error, which is empty if there is none.
        """
        future: Future[list[Any]] = Future()
        future.set_running_or_notify_cancel()
        feed = dict(input_feed)

        def run() -> None:
            try:
                outputs, message = self.run(output_names, feed, run_options), ""
                future.set_result(outputs)
            except Exception as error:
                outputs, message = [], str(error)
                future.set_exception(error)
            if callback is not None:
                callback(outputs, user_data, message)

        threading.Thread(target=run, name="ferrule-run").start()
        return future

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run needs."""
        return self.engine.inputs

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` returns all of them."""
        return self.engine.outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Further inputs, for which the model holds a default."""
        return self.engine.overridable_initializers

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return self.engine.metadata

    def get_providers(self) -> list[str]:
        """The execution providers that the model may run on, the most preferred first."""
        return [provider_of(device) for device in self.engine.devices]

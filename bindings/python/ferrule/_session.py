"""Running a model."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from numpy.typing import NDArray

from ferrule import _native
from ferrule._async_runs import QueuedRun, submit_async_run
from ferrule._errors import InvalidArgumentError
from ferrule._io_binding import IOBinding
from ferrule._loading import Model, load, make_loader
from ferrule._options import SessionOptions
from ferrule._origin import Origin
from ferrule._ort_value import OrtValue
from ferrule._profile_file import write_profile
from ferrule._providers import (
    CUDA,
    ProviderOptions,
    Providers,
    cuda_options_among,
    device_of,
    ordinal_of,
    present_providers,
    provider_of,
)
from ferrule._reports import ModelMetadata, NodeArg


class InferenceSession:
    """A compiled model. `run` may be called from many threads at once.

    session = ferrule.InferenceSession("model.onnx")
    (scores,) = session.run(None, {"image": pixels})
    """

    def __init__(
        self,
        path_or_bytes: Model | _native.Engine,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        """Loads an ONNX model, on which no run depends afterwards, or an engine file.

        A provider that is absent is passed over with a warning. Of the CUDA provider's options, `device_id`,
        `user_compute_stream`, `use_tf32` and `gpu_mem_limit` are obeyed. Further keywords change nothing here.
        """
        self._sess_options = (sess_options or SessionOptions())._snapshot()
        self._origin = Origin.of(path_or_bytes)
        if not isinstance(path_or_bytes, _native.Engine):
            self._load(self._origin.data or path_or_bytes, present_providers(providers, provider_options))
        elif sess_options is None and providers is None:
            self._adopt(path_or_bytes)
        else:
            raise TypeError("an Engine has its options and its providers already")

    def _load(self, model: Model, providers: ProviderOptions) -> None:
        cuda_options = cuda_options_among(providers)
        self._adopt(load(make_loader(self._sess_options, list(providers), cuda_options), model))
        self._provider_options.get(CUDA, {}).update(cuda_options)

    def _adopt(self, engine: _native.Engine) -> None:
        self._sess = _native.Session(engine)
        self._model_path, self._model_bytes = self._origin.path, self._origin.data
        self._provider_options: ProviderOptions = {}
        for device in engine.devices:
            given = {"device_id": str(ordinal_of(device))} if provider_of(device) == CUDA else {}
            self._provider_options.setdefault(provider_of(device), given)
        self._providers = list(self._provider_options)
        self._profiling_start_time_ns = time.time_ns()
        self._profile_path = ""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_sess", "_model_bytes")}
        return state | {"_origin": Origin(self._origin.path, self._origin.self_contained(self._sess_options))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._sess_options = self._sess_options._snapshot()
        self._sess_options.optimized_model_filepath = ""  # It has been written once.
        # A stream's handle means nothing in another process.
        options = [
            {key: value for key, value in given.items() if not key.endswith("user_compute_stream")}
            for given in self._provider_options.values()
        ]
        self._load(self._origin.model(), present_providers(self._providers, options))

    @property
    def engine(self) -> _native.Engine:
        """The compiled model, which reports on memory, placement and time."""
        return self._sess.engine

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: _native.RunOptions | None = None,
    ) -> list[Any]:
        """Computes the outputs named, or all of them for None, from a mapping of input names to values."""
        return self._sess.run(output_names, input_feed, run_options)

    def run_into(
        self,
        output_feed: Mapping[str, NDArray[Any]],
        input_feed: Mapping[str, Any],
        run_options: _native.RunOptions | None = None,
    ) -> None:
        """Computes the outputs that a mapping names, into its arrays."""
        self._sess.run_into(output_feed, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: _native.RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, but the inputs and the outputs are OrtValues."""
        return [OrtValue(output) for output in self._sess.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        """Makes a binding, in which inputs and outputs are set once for many runs."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: _native.RunOptions | None = None) -> None:
        """Runs on the inputs of a binding that this session made, and leaves the outputs in it."""
        if iobinding._session is not self:
            raise InvalidArgumentError("the binding belongs to another session")
        iobinding._run(self._sess, run_options)

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: _native.RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Queues the run for another thread. The input arrays must stay unchanged until the future is done.

        `callback` is then given the outputs, `user_data`, and the text of the error, which is empty if there is none.
        """
        future = QueuedRun()
        future.set_running_or_notify_cancel()
        feed = dict(input_feed)

        def run() -> None:
            try:
                outputs, message = self._sess.run(output_names, feed, run_options), ""
                future.set_result(outputs)
            except Exception as error:
                outputs, message = [], str(error)
                future.set_exception(error)
            if callback is not None:
                callback(outputs, user_data, message)

        submit_async_run(future, run)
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
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each provider was given."""
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Loads the model again, if that changes where it runs."""
        present = present_providers(providers, provider_options)
        devices = list(dict.fromkeys([*map(device_of, present), "cpu"]))
        if devices != self.engine.devices or cuda_options_among(present):
            self._load(self._origin.model(), present)

    def get_session_options(self) -> SessionOptions:
        """The options with which the model was loaded."""
        return self._sess_options

    def end_profiling(self) -> str:
        """Writes the profile as onnxruntime does, once, and returns the file's name. It is empty without profiling."""
        if self._sess_options.enable_profiling and not self._profile_path:
            events = self.engine.take_profile().events
            self._profile_path = write_profile(events, self._sess_options.profile_file_prefix)
        return self._profile_path

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, in nanoseconds, or 0 if it is off."""
        return self._profiling_start_time_ns if self._sess_options.enable_profiling else 0

    def disable_fallback(self) -> None:
        """onnxruntime can retry a failed run on other providers. Ferrule never does, so this changes nothing."""

    enable_fallback = disable_fallback

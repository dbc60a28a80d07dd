"""The Open Inference Protocol, with the extensions of Triton that its clients use most."""

import asyncio
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from ferrule._batcher import Batcher
from ferrule._native import version
from ferrule.serve import _tensors
from ferrule.serve._endpoint import Call, Operation, json_response
from ferrule.serve._errors import RequestError, check_limit
from ferrule.serve._forms import InferenceRequest, InputTensor
from ferrule.serve._models import Models, ServedModel
from ferrule.serve._settings import Settings

_JSON_LENGTH = "Inference-Header-Content-Length"
_VERSION = "1"


def _json_length(call: Call) -> int:
    text = call.request.headers.get(_JSON_LENGTH, str(len(call.body)))
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= len(call.body)):
        raise RequestError(400, f"{_JSON_LENGTH} must be a number of bytes within the body")
    return int(text)


def _read_feed(inputs: Sequence[InputTensor], binary: memoryview, batcher: Batcher) -> dict[str, Any]:
    specs = {spec.name: spec for spec in (*batcher.engine.inputs, *batcher.engine.overridable_initializers)}
    if (declared := sum(given.parameters.binary_data_size or 0 for given in inputs)) != len(binary):
        raise RequestError(
            400, f"the inputs declare {declared} bytes of binary data, but {len(binary)} follow the JSON"
        )
    feed: dict[str, Any] = {}
    for given in inputs:
        if given.name not in specs or given.name in feed:
            raise RequestError(400, f"input {given.name[:200]!r} is unknown or repeated; the inputs are {list(specs)}")
        size = given.parameters.binary_data_size
        feed[given.name] = _tensors.read_input(given, None if size is None else binary[:size], specs[given.name])
        binary = binary[size or 0 :]
    return feed


class InferenceRoutes:
    def __init__(self, models: Models, settings: Settings) -> None:
        self._models, self._settings = models, settings

    def operations(self) -> list[Operation]:
        operations = [
            Operation("GET", "/v2", self.describe_server),
            Operation("GET", "/v2/health/live", self.is_live, needs_key=False),
            Operation("GET", "/v2/health/ready", self.is_ready, needs_key=False),
            Operation("POST", "/v2/repository/index", self.list_models),
        ]
        # A name may have slashes, so the longer paths come first.
        models = ["/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}"]
        operations += [Operation("POST", f"{model}/infer", self.infer, InferenceRequest) for model in models]
        for end, handle in (("/ready", self.is_model_ready), ("/config", self.configuration), ("", self.describe)):
            operations += [Operation("GET", model + end, handle) for model in models]
        return operations

    def _model(self, call: Call) -> ServedModel:
        model = self._models[call.request.path_params["name"]]
        if call.request.path_params.get("version", _VERSION) != _VERSION:
            raise RequestError(404, f"'{model.name}' has only the version {_VERSION}")
        return model

    async def describe_server(self, _: Call) -> Response:
        """The server's version and extensions."""
        extensions = ["binary_tensor_data", "model_configuration"]
        return json_response({"name": "ferrule", "version": version, "extensions": extensions})

    async def is_live(self, _: Call) -> Response:
        """Whether the server answers."""
        return json_response({"live": True})

    async def is_ready(self, _: Call) -> Response:
        """Whether it takes requests. It listens only from when its models are loaded until it is told to end."""
        return json_response({"ready": True})

    async def list_models(self, _: Call) -> Response:
        """The models."""
        return json_response([{"name": name, "version": _VERSION, "state": "READY"} for name in self._models])

    async def is_model_ready(self, call: Call) -> Response:
        """Whether a model takes requests."""
        return json_response({"name": self._model(call).name, "ready": True})

    async def _tensors_of(self, model: ServedModel) -> dict[str, list[dict[str, Any]]]:
        engine = (await model.batcher()).engine
        return {
            "inputs": [*map(_tensors.describe, engine.inputs)],
            "outputs": [*map(_tensors.describe, engine.outputs)],
        }

    async def describe(self, call: Call) -> Response:
        """A model's inputs and outputs."""
        model = self._model(call)
        general = {"name": model.name, "versions": [_VERSION], "platform": "onnx_onnxv1"}
        return json_response(general | await self._tensors_of(model))

    async def configuration(self, call: Call) -> Response:
        """The same in Triton's form. The shapes include the batch, which is what a max_batch_size of 0 means there."""
        model = self._model(call)
        config: dict[str, Any] = {"name": model.name, "platform": "onnx_onnxv1", "max_batch_size": 0}
        for side, tensors in (await self._tensors_of(model)).items():
            config[side.removesuffix("s")] = [
                {
                    "name": each["name"],
                    "data_type": f"TYPE_{each['datatype']}".replace("BYTES", "STRING"),
                    "dims": each["shape"],
                }
                for each in tensors
            ]
        return json_response(config)

    async def infer(self, call: Call) -> Response:
        """Runs a model on tensors, which are JSON or follow it as binary data."""
        model = self._model(call)
        model.accept(1, call.held)
        json_length = _json_length(call)
        request = call.parse(InferenceRequest, json_length)
        batcher = await model.batcher()
        if batcher.joins_requests:
            batched = {spec.name for spec in batcher.engine.inputs if spec.shape and not isinstance(spec.shape[0], int)}
            rows = max((each.shape[0] for each in request.inputs if each.shape and each.name in batched), default=0)
            check_limit(rows, self._settings.max_inputs, "rows")
        feed = _read_feed(request.inputs, memoryview(call.body)[json_length:], batcher)
        usual = request.parameters.binary_data_output
        is_binary = {
            each.name: usual if (own := each.parameters.binary_data) is None else own for each in request.outputs
        }
        is_binary = is_binary or {spec.name: usual for spec in batcher.engine.outputs}
        answer = asyncio.wrap_future(batcher.submit(is_binary, feed))
        try:
            values = await asyncio.wait_for(answer, request.parameters.timeout / 1e6 or None)
        except asyncio.TimeoutError:
            raise RequestError(408, "the request's timeout has passed") from None
        results = [(name, value) for name, value in zip(is_binary, values, strict=True) if value is not None]
        size = sum(_tensors.bytes_to_write(value, is_binary[name]) for name, value in results)
        check_limit(size, self._settings.max_output_bytes, "bytes of outputs, where a number in JSON counts as 64")
        written = [_tensors.write_output(name, value, is_binary[name]) for name, value in results]
        outputs = [described for described, _ in written]
        content = {"model_name": model.name, "model_version": _VERSION, "outputs": outputs}
        head = to_json(content if request.id is None else content | {"id": request.id})
        if all("data" in output for output in outputs):
            return Response(head, media_type="application/json")
        body = b"".join([head, *(data for _, data in written)])
        return Response(body, headers={_JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")

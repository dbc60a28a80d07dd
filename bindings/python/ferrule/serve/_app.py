"""The server as an ASGI application."""

import functools
import os
from collections.abc import Iterable

import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ferrule._loading import Path
from ferrule.serve._endpoint import Call, Endpoint, Gate, Operation, error_response, json_response
from ferrule.serve._errors import RequestError
from ferrule.serve._inference_routes import InferenceRoutes
from ferrule.serve._metrics import Metrics
from ferrule.serve._models import Models
from ferrule.serve._openai_routes import OpenAiRoutes
from ferrule.serve._openapi import describe_api
from ferrule.serve._settings import Settings


async def _refuse_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    refusal = RequestError(error.status_code, f"{error.detail}; /openapi.json lists the routes")
    return error_response(refusal, request.scope["path"], error.headers)


def create_app(models: Iterable[Path], settings: Settings | None = None) -> Starlette:
    """Loads each model, which is a file, a folder or a name on Hugging Face, and returns the application for them."""
    settings = settings or Settings()
    served, metrics, gate = Models([os.fspath(model) for model in models], settings), Metrics(), Gate(settings)
    for name, model in served.items():
        metrics.watch(name, functools.partial(getattr, model, "accepted"), model.mean_batch_size)

    async def show_metrics(_: Call) -> Response:
        """Metrics, in the format of Prometheus."""
        return Response(prometheus_client.generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    async def show_description(_: Call) -> Response:
        """This description."""
        return json_response(description)

    inference = InferenceRoutes(served, settings)
    operations = [
        *OpenAiRoutes(served, settings, metrics).operations(),
        *inference.operations(),
        Operation("GET", "/health", inference.is_ready, needs_key=False),
        Operation("GET", "/metrics", show_metrics),
        Operation("GET", "/openapi.json", show_description),
    ]
    description = describe_api(operations, list(served), settings.api_key is not None)
    routes = [Route(each.path, Endpoint(each, gate, metrics), methods=[each.method]) for each in operations]
    return Starlette(routes=routes, exception_handlers={HTTPException: _refuse_route})

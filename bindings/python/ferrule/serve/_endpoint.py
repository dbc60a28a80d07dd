"""What all routes share: the API key, the limits on bodies, errors, metrics, and clients that hang up."""

import asyncio
import hmac
import logging
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from ferrule.serve._errors import RequestError, check_limit, refusal_for
from ferrule.serve._metrics import Metrics
from ferrule.serve._settings import Settings

_Body = TypeVar("_Body", bound=BaseModel)

_BODY_SECONDS = 60
_MOST_WHOLE_BODIES = 8
_HUNG_UP = 499  # As nginx logs it.
_STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def error_response(error: RequestError, path: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response(error.body_for(path), error.status, headers or _STATUS_HEADERS.get(error.status))


def refusal_or_fault(error: Exception) -> RequestError:
    if refusal := refusal_for(error):
        return refusal
    # The error's own text may quote the request, and so must not make lines of the log.
    logging.getLogger("ferrule.serve").error("a request has failed: %r", error)
    return RequestError(500, "the server has failed; its log says why")


def parse_json(text: bytes | bytearray, what: str = "the body") -> Any:
    try:
        return from_json(text.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
    except ValueError as error:
        raise RequestError(400, f"{what} is not JSON in UTF-8: {error}") from error


@dataclass
class Call:
    request: Request
    body: bytearray
    held: ExitStack
    """What is given back when the response has been sent, or the client has gone."""

    def parse(self, form: type[_Body], end: int | None = None) -> _Body:
        return form.model_validate(parse_json(self.body[:end]))


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    handle: Callable[[Call], Awaitable[Response]]
    """Its docstring describes it in OpenAPI."""
    body: type[BaseModel] | None = None
    needs_key: bool = True


class Gate:
    """Lets requests in, and bounds the memory that their bodies take together."""

    def __init__(self, settings: Settings) -> None:
        self._key = settings.api_key.encode(errors="surrogateescape") if settings.api_key else None
        self._limit = settings.max_body_bytes
        self._held_bytes = 0

    def check_key(self, request: Request) -> None:
        if self._key is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode("latin-1"), self._key):
            raise RequestError(401, "send the API key as 'Authorization: Bearer KEY'", code="invalid_api_key")

    async def read_body(self, request: Request, held: ExitStack) -> bytearray:
        check_limit(int(request.headers.get("content-length", 0)), self._limit, "bytes")
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise RequestError(415, f"a body may be compressed with gzip or deflate, but not with {encoding!r}")
        inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
        body = bytearray()
        held.callback(self._release, body)
        async for chunk in request.stream():
            try:
                piece = inflater.decompress(chunk, self._limit + 1 - len(body)) if inflater else chunk
            except zlib.error as error:
                raise RequestError(400, f"the body cannot be decompressed: {error}") from error
            if inflater and inflater.unused_data:
                raise RequestError(400, "the body goes on after its compressed data")
            check_limit(len(body) + len(piece), self._limit, "bytes or more")
            if self._held_bytes + len(piece) > _MOST_WHOLE_BODIES * self._limit:
                raise RequestError(429, "the server holds too many large requests; try again later")
            body += piece
            self._held_bytes += len(piece)
        return body

    def _release(self, body: bytearray) -> None:
        self._held_bytes -= len(body)


async def _never() -> Message:
    return await asyncio.Future()


class _Interruption:
    """Ends a block of the running task early. A task of its own for the block would cost more than the rest of HTTP."""

    def __init__(self) -> None:
        self._task = asyncio.current_task()
        self.has_come = False

    def __call__(self, *_: object) -> None:
        if self._task:
            self.has_come = True
            self._task.cancel()

    def __enter__(self) -> "_Interruption":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._task = None
        return self.has_come and kind is asyncio.CancelledError


class Endpoint:
    """An operation as an ASGI application."""

    def __init__(self, operation: Operation, gate: Gate, metrics: Metrics) -> None:
        self._operation, self._gate, self._metrics = operation, gate, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), _HUNG_UP
        with ExitStack() as held, suppress(ClientDisconnect), _Interruption() as hang_up:
            try:
                call = await self._accept(Request(scope, receive), held)
                if self._operation.body:
                    watch = asyncio.ensure_future(receive())  # After the body, only a disconnection can come.
                    watch.add_done_callback(hang_up)
                    held.callback(watch.cancel)
                response = await self._operation.handle(call)
            except ClientDisconnect:
                raise
            except Exception as error:
                response = error_response(refusal_or_fault(error), self._operation.path)
            await response(scope, _never, send)
            status = response.status_code
        self._metrics.count_request(self._operation.path, status, time.perf_counter() - start)

    async def _accept(self, request: Request, held: ExitStack) -> Call:
        if self._operation.needs_key:
            self._gate.check_key(request)
        if not self._operation.body:
            return Call(request, bytearray(), held)
        with _Interruption() as time_out:
            held.callback(asyncio.get_running_loop().call_later(_BODY_SECONDS, time_out).cancel)
            return Call(request, await self._gate.read_body(request, held), held)
        raise RequestError(408, f"the body has not arrived within {_BODY_SECONDS} seconds")

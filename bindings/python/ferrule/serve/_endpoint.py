"""What all routes share: the API key, the limits on bodies, errors, metrics, and clients that hang up."""

import asyncio
import hmac
import sys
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

from ferrule.serve._errors import RequestError, check_limit, refusal_or_fault
from ferrule.serve._metrics import Metrics
from ferrule.serve._settings import Settings

_Body = TypeVar("_Body", bound=BaseModel)

_BODY_SECONDS = 60
_MOST_WHOLE_BODIES = 8
_MOST_BRACKETS = 1 << 20  # A list takes twenty times the memory of its text.
_PIECE_BYTES = 256 << 10
_HUNG_UP = 499  # As nginx logs it.
_STATUS_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def error_response(error: RequestError, path: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_response(error.body_for(path), error.status, headers or _STATUS_HEADERS.get(error.status))


def parse_json(text: bytes | bytearray, what: str = "the body") -> Any:
    check_limit(text.count(b"[") + text.count(b"{"), _MOST_BRACKETS, "opening brackets")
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
    most_bytes: int = sys.maxsize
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

    async def read_body(self, request: Request, most_bytes: int, held: ExitStack) -> bytearray:
        limit = min(most_bytes, self._limit)
        check_limit(int(request.headers.get("content-length", 0)), limit, "bytes")
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise RequestError(415, f"a body may be compressed with gzip or deflate, but not with {encoding!r}")
        inflater = None if encoding == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either header.
        body = bytearray()
        held.callback(self._release, body)
        async for chunk in request.stream():
            try:
                piece = inflater.decompress(chunk, limit + 1 - len(body)) if inflater else chunk
            except zlib.error as error:
                raise RequestError(400, f"the body cannot be decompressed: {error}") from error
            if inflater and inflater.unused_data:
                raise RequestError(400, "the body goes on after its compressed data")
            check_limit(len(body) + len(piece), limit, "bytes or more")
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

    def call_off(self) -> None:
        self._task = None

    def __enter__(self) -> "_Interruption":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self.call_off()
        return self.has_come and kind is asyncio.CancelledError


async def _send_in_pieces(message: Message, send: Send, give_up: _Interruption) -> None:
    """A client that does not read then keeps its place in the queue, which bounds the memory of unsent answers."""
    body, goes_on = message.get("body", b""), message.get("more_body", False)
    for start in range(0, max(len(body), 1), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        timer = asyncio.get_running_loop().call_later(_BODY_SECONDS, give_up)
        try:
            await send({**message, "body": body[start:end], "more_body": goes_on or end < len(body)})
        finally:
            timer.cancel()
    if not goes_on:
        give_up.call_off()  # uvicorn reports a disconnection once the response is complete.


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

            async def send_part(message: Message) -> None:
                await (_send_in_pieces(message, send, hang_up) if "body" in message else send(message))

            await response(scope, _never, send_part)
            status = response.status_code
        self._metrics.count_request(self._operation.path, status, time.perf_counter() - start)

    async def _accept(self, request: Request, held: ExitStack) -> Call:
        if self._operation.needs_key:
            self._gate.check_key(request)
        if not self._operation.body:
            return Call(request, bytearray(), held)
        with _Interruption() as time_out:
            held.callback(asyncio.get_running_loop().call_later(_BODY_SECONDS, time_out).cancel)
            return Call(request, await self._gate.read_body(request, self._operation.most_bytes, held), held)
        raise RequestError(408, f"the body has not arrived within {_BODY_SECONDS} seconds")

"""Generated texts in the forms of OpenAI's protocol."""

import secrets
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, ClassVar

from pydantic_core import to_json
from starlette.responses import Response, StreamingResponse

from ferrule.serve._endpoint import json_response
from ferrule.serve._errors import refusal_or_fault
from ferrule.serve._language_model import LanguageModel, Piece, Pieces


def _finite(logprob: float | None) -> float:
    return max(logprob or 0.0, -9999.0)  # OpenAI's value for the impossible, since JSON has no infinity.


def _event(content: object) -> bytes:
    # Some clients split lines at these too.
    text = to_json(content).replace(b"\xe2\x80\xa8", rb"\u2028").replace(b"\xe2\x80\xa9", rb"\u2029")
    return b"data: " + text.replace(b"\xc2\x85", rb"\u0085") + b"\n\n"


class Answer(ABC):
    prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, name: str, model: LanguageModel, prompt_tokens: int, has_logprobs: bool) -> None:
        self._head = {"id": f"{self.prefix}-{secrets.token_hex(12)}", "created": int(time.time()), "model": name}
        self._model, self._has_logprobs = model, has_logprobs
        self.prompt_tokens, self.new_tokens = prompt_tokens, 0

    @abstractmethod
    def _content(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]: ...

    @abstractmethod
    def _logprobs(self, piece: Piece) -> dict[str, Any]: ...

    def _openings(self, texts: int) -> list[dict[str, Any]]:
        """The choices that a stream starts with."""
        return []

    def _choice(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        logprobs = self._logprobs(piece) if self._has_logprobs and (piece.tokens or not is_chunk) else None
        content = self._content(piece, is_chunk=is_chunk)
        return {"index": piece.index, **content, "logprobs": logprobs, "finish_reason": piece.finish_reason}

    def _usage(self) -> dict[str, int]:
        prompt, new = self.prompt_tokens, self.new_tokens
        return {"prompt_tokens": prompt, "completion_tokens": new, "total_tokens": prompt + new}

    async def _take(self, pieces: Pieces) -> list[Piece]:
        taken = await pieces.take()
        self.new_tokens += sum(len(piece.tokens) for piece in taken)
        return taken

    async def whole(self, pieces: Pieces) -> Response:
        texts = [Piece(index) for index in range(pieces.unfinished)]
        while pieces.unfinished:
            for piece in await self._take(pieces):
                texts[piece.index].extend(piece)
        choices = [self._choice(text, is_chunk=False) for text in texts]
        return json_response(self._head | {"object": self.whole_object, "choices": choices, "usage": self._usage()})

    async def stream(self, pieces: Pieces, with_usage: bool) -> Response:
        # The status waits for the first token, since a bad prompt fails only there.
        events = self._events(self._openings(pieces.unfinished), await self._take(pieces), pieces, with_usage)
        return StreamingResponse(events, media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    async def _events(
        self, openings: list[dict[str, Any]], taken: list[Piece], pieces: Pieces, with_usage: bool
    ) -> AsyncIterator[bytes]:
        head = self._head | {"object": self.chunk_object} | ({"usage": None} if with_usage else {})
        try:
            for choice in openings:
                yield _event(head | {"choices": [choice]})
            while True:
                yield b"".join(_event(head | {"choices": [self._choice(piece, is_chunk=True)]}) for piece in taken)
                if not pieces.unfinished:
                    break
                taken = await self._take(pieces)
            if with_usage:
                yield _event(head | {"choices": [], "usage": self._usage()})
        except Exception as error:
            yield _event(refusal_or_fault(error).body_for("/v1/"))
        yield b"data: [DONE]\n\n"


class ChatAnswer(Answer):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _content(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        content = {"content": piece.text}
        return {"delta": content} if is_chunk else {"message": {"role": "assistant"} | content}

    def _openings(self, texts: int) -> list[dict[str, Any]]:
        # OpenAI's client needs to meet the choices in their order.
        delta = {"delta": {"role": "assistant", "content": ""}}
        return [self._choice(Piece(index), is_chunk=True) | delta for index in range(texts)]

    def _entry(self, token: int, logprob: float | None) -> dict[str, Any]:
        text = self._model.spelling(token)
        return {"token": text, "logprob": _finite(logprob), "bytes": None if "\ufffd" in text else list(text.encode())}

    def _logprobs(self, piece: Piece) -> dict[str, Any]:
        return {
            "content": [
                self._entry(each.id, each.logprob) | {"top_logprobs": [self._entry(*top) for top in each.top_logprobs]}
                for each in piece.tokens
            ]
        }


class CompletionAnswer(Answer):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, name: str, model: LanguageModel, prompt_tokens: int, has_logprobs: bool) -> None:
        super().__init__(name, model, prompt_tokens, has_logprobs)
        self._lengths: Counter[int] = Counter()

    def _content(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        return {"text": piece.text}

    def _logprobs(self, piece: Piece) -> dict[str, Any]:
        spelling = self._model.spelling
        texts, offsets = [spelling(each.id) for each in piece.tokens], []
        for text in texts:
            offsets.append(self._lengths[piece.index])
            self._lengths[piece.index] += len(text)
        return {
            "tokens": texts,
            "token_logprobs": [_finite(each.logprob) for each in piece.tokens],
            # Of tokens that are spelled alike, the likeliest is kept.
            "top_logprobs": [
                {spelling(token): _finite(logprob) for token, logprob in reversed(each.top_logprobs)}
                for each in piece.tokens
            ],
            "text_offset": offsets,
        }

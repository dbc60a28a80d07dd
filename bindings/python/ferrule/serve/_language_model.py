"""A Generator whose texts are read from an event loop."""

import asyncio
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from ferrule._chat_template import ChatTemplate
from ferrule._detokenizer import Detokenizer
from ferrule._generator import Generator
from ferrule._native import GeneratedToken
from ferrule._options import RunOptions
from ferrule._plain_tokenizer import plain_tokenizer
from ferrule._text_generator import read_tokenizer
from ferrule.serve._errors import RequestError
from ferrule.serve._files import ModelFiles
from ferrule.serve._json_grammar import JsonGrammars
from ferrule.serve._settings import Settings, session_options
from ferrule.serve._tokenizing import encode


@dataclass(frozen=True)
class Text:
    """One that is to be generated."""

    prompt: list[int]
    continues_prompt: bool
    stops: Sequence[str]
    options: dict[str, Any]


@dataclass
class Piece:
    """What has been added to a text."""

    index: int
    text: str = ""
    tokens: list[GeneratedToken] = field(default_factory=list)
    finish_reason: str | None = None

    def extend(self, later: "Piece") -> None:
        self.text += later.text
        self.tokens += later.tokens
        self.finish_reason = later.finish_reason


class Pieces:
    """Those of a request's texts, from other threads. What piles up is merged, so a slow reader holds nothing up."""

    def __init__(self, texts: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._unread: dict[int, Piece] = {}
        self._error: Exception | None = None
        self._has_news = asyncio.Event()
        self.unfinished = texts

    def put(self, news: Piece | Exception) -> None:
        self._loop.call_soon_threadsafe(self._add, news)

    def _add(self, news: Piece | Exception) -> None:
        if isinstance(news, Exception):
            self._error = news
        else:
            self._unread.setdefault(news.index, Piece(news.index)).extend(news)
        self._has_news.set()

    async def take(self) -> list[Piece]:
        await self._has_news.wait()
        self._has_news.clear()
        if self._error:
            raise self._error
        pieces, self._unread = list(self._unread.values()), {}
        self.unfinished -= sum(piece.finish_reason is not None for piece in pieces)
        return pieces


class LanguageModel:
    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        self._files = files
        self._tokenizer = read_tokenizer(files.folder)
        self._plain_tokenizer = plain_tokenizer(self._tokenizer)
        self._vocabulary_size = self._tokenizer.get_vocab_size()
        self._generator = Generator(files.graph, session_options(settings))
        self._threads = ThreadPoolExecutor(settings.max_batch_size, "ferrule-text")
        end = files.json("tokenizer_config.json").get("eos_token")
        self.stop_token: int | None = self._tokenizer.token_to_id(
            (end["content"] if isinstance(end, dict) else end) or ""
        )
        self.grammars = JsonGrammars(self._tokenizer, self.stop_token)

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._files.folder, self._tokenizer)

    async def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in await encode(self._plain_tokenizer, texts)]

    async def tokenize_messages(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        return await asyncio.to_thread(lambda: self._template.encode(messages, {}))

    def check_prompt(self, prompt: Sequence[int], param: str) -> None:
        if (largest := max(prompt, default=0)) >= self._vocabulary_size:
            raise RequestError(400, f"{largest} is not one of this model's tokens", param=param)
        if (limit := self._generator.max_length) and len(prompt) > limit:
            message = f"the prompt has {len(prompt)} tokens, but the model's limit is {limit}"
            raise RequestError(413, message, param=param, code="context_length_exceeded")

    def spelling(self, token: int) -> str:
        """As within a text: alone, a token may lose the space that it starts with."""
        once, twice = (self._tokenizer.decode([token] * count, skip_special_tokens=False) for count in (1, 2))
        return str(twice[len(once) :])

    def start(self, texts: Sequence[Text], held: ExitStack) -> Pieces:
        """They are generated until they end, or until `held` is closed."""
        pieces, stop = Pieces(len(texts)), RunOptions()
        held.callback(setattr, stop, "terminate", True)
        for index, text in enumerate(texts):
            held.callback(self._threads.submit(self._generate, index, text, pieces, stop).cancel)
        return pieces

    def _generate(self, index: int, text: Text, pieces: Pieces, stop: RunOptions) -> None:
        try:
            detokenizer = Detokenizer(self._tokenizer, text.prompt if text.continues_prompt else [], text.stops)
            stream = self._generator.stream(
                text.prompt, run_options=stop, stop_sequences=detokenizer.stop_sequences(), **text.options
            )
            while token := stream.next_with_logprobs():
                added = detokenizer.add(token.id)
                pieces.put(Piece(index, added, [token], "stop" if detokenizer.has_stopped else None))
                if detokenizer.has_stopped:
                    return
            pieces.put(Piece(index, detokenizer.finish(), [], "length" if stream.stop_token is None else "stop"))
        except Exception as error:
            pieces.put(error.with_traceback(None))  # Its frames would keep the text's pages.

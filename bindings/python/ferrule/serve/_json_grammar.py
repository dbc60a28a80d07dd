"""Holding a generated text to a JSON schema."""

import asyncio
import functools
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llguidance
import numpy as np
from numpy.typing import ArrayLike
from tokenizers import Tokenizer

from ferrule.serve._errors import RequestError, check_limit

_MOST_SCHEMA_BYTES = 64 << 10
# llguidance follows references by recursion, and a chain of 1,500 overflows the usual stack.
_STACK_BYTES = 256 << 20
# With free white space, a weak model may never write anything else.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _refusal(reason: object) -> RequestError:
    first_line = str(reason).partition("\n")[0]
    return RequestError(400, f"response_format cannot be followed: {first_line}", param="response_format")


class JsonGrammars:
    """They are compiled on a thread of their own, where a slow one holds up no other kind of request."""

    def __init__(self, tokenizer: Tokenizer, stop_token: int | None) -> None:
        self._tokenizer, self._stop_token = tokenizer, stop_token
        self._thread = ThreadPoolExecutor(1, "ferrule-grammar")
        usual = threading.stack_size(_STACK_BYTES)
        try:
            self._thread.submit(int).result()  # That starts it.
        finally:
            threading.stack_size(usual)

    @functools.cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        if self._stop_token is None:
            raise _refusal("the model's files name no token that ends a text")
        try:
            return llguidance.LLTokenizer(self._tokenizer.to_str(), eos_token=self._stop_token)
        except ValueError as error:
            raise _refusal(error) from error

    async def compile(self, schema: Mapping[str, Any]) -> llguidance.LLMatcher:
        text = json.dumps({**schema, "x-guidance": _STYLE}, separators=(",", ":"))
        check_limit(len(text), _MOST_SCHEMA_BYTES, "bytes of schema", "response_format")
        return await asyncio.wrap_future(self._thread.submit(self._compile, text))

    def _compile(self, schema: str) -> llguidance.LLMatcher:
        # Text that is forced would be tokenized with its special tokens.
        grammar = llguidance.LLMatcher.grammar_from_lark(f'%llguidance {{"no_forcing": true}}\nstart: %json {schema}')
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            raise _refusal(matcher.get_error())
        return matcher


def allowed_tokens(compiled: llguidance.LLMatcher, prompt_length: int) -> Callable[[int, list[int]], ArrayLike]:
    """A `prefix_allowed_tokens_fn` for one text."""
    matcher, consumed = compiled.deep_copy(), prompt_length

    def allowed(_index: int, tokens: list[int]) -> ArrayLike:
        nonlocal consumed
        matcher.consume_tokens(tokens[consumed:])
        consumed = len(tokens)
        mask = matcher.compute_logit_bias()
        if matcher.is_error():
            raise _refusal(matcher.get_error())
        return np.flatnonzero(np.frombuffer(mask, np.uint8))

    return allowed

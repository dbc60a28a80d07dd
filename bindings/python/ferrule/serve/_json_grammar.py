"""Holding a generated text to a JSON schema."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import llguidance
import numpy as np
from numpy.typing import ArrayLike
from tokenizers import Tokenizer

from ferrule.serve._errors import RequestError


def _refusal(reason: object) -> RequestError:
    return RequestError(400, f"response_format cannot be followed: {reason}", param="response_format")


class JsonGrammars:
    def __init__(self, tokenizer: Tokenizer, stop_token: int | None) -> None:
        if stop_token is None:
            raise _refusal("the model's files name no token that ends a text")
        try:
            self._tokenizer = llguidance.LLTokenizer(tokenizer.to_str(), eos_token=stop_token)
        except ValueError as error:
            raise _refusal(error) from error

    def compile(self, schema: Mapping[str, Any]) -> llguidance.LLMatcher:
        try:
            # With free white space, a weak model may never write anything else.
            style: Any = {
                "whitespace_flexible": False,
                "item_separator": ", ",
                "key_separator": ": ",
            }
            grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=style)
        except ValueError as error:
            raise _refusal(error) from error
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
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

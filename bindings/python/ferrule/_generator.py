"""Generating text with exported language models."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path
from ferrule._options import SessionOptions
from ferrule._providers import device_of


def _token_ids(tokens: ArrayLike, what: str) -> list[int]:
    array = np.asarray(tokens)
    if array.size > 0 and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{what} must be token ids, which are integers; a tokenizer makes them of text")
    if array.ndim > 2 or (array.ndim == 2 and len(array) != 1):
        raise InvalidArgumentError(f"a Generator makes one text at a time, but {what} has the shape {array.shape}")
    return [int(token) for token in array.flat]


class TokenStream:
    """An iterator that computes each token when it is asked for."""

    def __init__(self, stream: _native.TokenStream) -> None:
        self._stream = stream
        self._lock = threading.Lock()

    def __iter__(self) -> "TokenStream":
        return self

    def __next__(self) -> int:
        with self._lock:
            token = self._stream.next()
        if token is None:
            raise StopIteration
        return token

    @property
    def stop_token(self) -> int | None:
        """The token that ended the text. None until then, and if it ran out of room instead."""
        with self._lock:
            return self._stream.stop_token


class Generator:
    """Generates token ids with an exported language model. Any thread may use it."""

    def __init__(
        self,
        path: Path,
        options: SessionOptions | None = None,
        providers: Sequence[str] = (),
        *,
        max_length: int | None = None,
    ) -> None:
        """`path` is the file of a decoder, or the folder of an export, which may also have an encoder.

        `max_length` replaces the limit that the configuration files beside it state.
        """
        devices = [device_of(provider) for provider in providers]
        self._generator = _native.Generator(path, options or SessionOptions(), devices, max_length)

    @property
    def max_length(self) -> int | None:
        """The most tokens that the decoder can read, if that is known."""
        return self._generator.max_length

    @property
    def keeps_cache_in_place(self) -> bool:
        """Whether the form of the model's attention lets keys and values stay where they are."""
        return self._generator.keeps_cache_in_place

    def take_profile(self) -> _native.Profile:
        """What has been recorded since the last call, if the options had `enable_profiling`."""
        return self._generator.take_profile()

    def stream(
        self,
        prompt: ArrayLike = (),
        *,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        suppress_tokens: Iterable[int] = (),
        encoder_inputs: Mapping[str, Any] | None = None,
        run_options: _native.RunOptions | None = None,
    ) -> TokenStream:
        """The tokens that follow `prompt`, up to a stop token, `max_new_tokens` or the model's limit.

        The likeliest is taken, unless `temperature`, `top_k` or `top_p` is given. The stop tokens are by default the
        model's own. `run_options` can cancel the text, and their timeout is for all of it.
        """
        if seed is not None and not 0 <= seed < 2**64:
            raise InvalidArgumentError(f"the seed is {seed}, but must be from 0 to 2**64 - 1")
        return TokenStream(
            self._generator.stream(
                _token_ids(prompt, "the prompt"),
                max_new_tokens,
                temperature,
                top_k,
                top_p,
                seed,
                None if stop_tokens is None else _token_ids(list(stop_tokens), "stop_tokens"),
                _token_ids(list(suppress_tokens), "suppress_tokens"),
                dict(encoder_inputs or {}),
                run_options,
            )
        )

    def generate(self, prompt: ArrayLike = (), **options: Any) -> list[int]:
        """All the tokens of `stream`, which takes the same arguments."""
        return list(self.stream(prompt, **options))

"""Generating text with exported language models."""

import asyncio
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ferrule import _native
from ferrule._errors import InvalidArgumentError
from ferrule._loading import Path
from ferrule._options import SessionOptions
from ferrule._providers import devices_of


def _token_ids(tokens: ArrayLike, what: str) -> list[int]:
    array = np.asarray(tokens)
    if array.size > 0 and array.dtype.kind not in "iu":
        raise InvalidArgumentError(f"{what} must be token ids, which are integers; a tokenizer makes them of text")
    if array.ndim > 2 or (array.ndim == 2 and len(array) != 1):
        raise InvalidArgumentError(f"a Generator makes one text at a time, but {what} has the shape {array.shape}")
    return list(array.ravel().tolist())


def _generation_options(
    *,
    seed: int | None = None,
    stop_tokens: Iterable[int] | None = None,
    suppress_tokens: Iterable[int] = (),
    stop_sequences: Iterable[ArrayLike] = (),
    logit_bias: Mapping[int, float] | None = None,
    prefix_allowed_tokens_fn: Callable[[int, list[int]], ArrayLike] | None = None,
    **numbers: float | None,
) -> _native.GenerationOptions:
    if seed is not None and not 0 <= seed < 2**64:
        raise InvalidArgumentError(f"the seed is {seed}, but must be from 0 to 2**64 - 1")
    options = _native.GenerationOptions()
    for name, value in {"seed": seed, **numbers}.items():
        if not isinstance(getattr(type(options), name, None), property):
            raise TypeError(f"'{name}' is not an option of generation")
        if value is not None:
            setattr(options, name, value)
    if stop_tokens is not None:
        options.stop_tokens = _token_ids(list(stop_tokens), "stop_tokens")
    options.suppress_tokens = _token_ids(list(suppress_tokens), "suppress_tokens")
    options.stop_sequences = [_token_ids(sequence, "a stop sequence") for sequence in stop_sequences]
    options.logit_bias = {int(token): float(bias) for token, bias in (logit_bias or {}).items()}
    if allowed := prefix_allowed_tokens_fn:
        options.set_allowed_tokens(lambda index, tokens: _token_ids(allowed(index, tokens), "the allowed tokens"))
    return options


def refuse_logprobs(options: Mapping[str, Any]) -> None:
    if options.get("logprobs") is not None:
        raise InvalidArgumentError("this call gives no logprobs; a Generator's stream and complete do")


class TokenStream:
    """An iterator over the tokens of one text, for `for` and for `async for`. Dropping it frees its memory."""

    def __init__(self, stream: _native.TokenStream) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._pending: asyncio.Future[_native.GeneratedToken | None] | None = None

    def next_with_logprobs(self) -> _native.GeneratedToken | None:
        """The next token, with the log-probabilities that `logprobs` asked for. None once the text has ended."""
        with self._lock:
            return self._stream.next()

    def __iter__(self) -> "TokenStream":
        return self

    def __next__(self) -> int:
        if token := self.next_with_logprobs():
            return token.id
        raise StopIteration

    def __aiter__(self) -> "TokenStream":
        return self

    async def __anext__(self) -> int:
        # A token whose wait was cancelled is kept for the next call.
        self._pending = self._pending or asyncio.get_running_loop().run_in_executor(None, self.next_with_logprobs)
        await asyncio.wait([self._pending])
        pending, self._pending = self._pending, None
        if token := pending.result():
            return token.id
        raise StopAsyncIteration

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
        kv_cache_limit: int | None = None,
        kv_cache_type: DTypeLike | None = None,
    ) -> None:
        """`path` is the file of a decoder, or the folder of an export, which may also have an encoder.

        `max_length` replaces the limit that the configuration files beside it state. `kv_cache_limit` is in bytes, and
        `kv_cache_type` is float32, float16 or int8.
        """
        if kv_cache_limit is not None and kv_cache_limit < 0:
            raise InvalidArgumentError(f"kv_cache_limit is {kv_cache_limit}, but must be a number of bytes")
        devices = devices_of(providers)
        self._generator = _native.Generator(
            path, options or SessionOptions(), devices, max_length, kv_cache_limit, kv_cache_type
        )

    @property
    def max_length(self) -> int | None:
        """The most tokens that the decoder can read, if that is known."""
        return self._generator.max_length

    @property
    def keeps_cache_in_place(self) -> bool:
        """Whether the form of the model's attention lets keys and values stay where they are."""
        return self._generator.keeps_cache_in_place

    @property
    def shares_steps(self) -> bool:
        """Whether live texts share their steps and a paged KV cache. If not, the verbose log has said why."""
        return self._generator.shares_steps

    def kv_cache_usage(self) -> _native.KvCacheUsage:
        """The memory of the paged KV cache. It is all zeros unless texts share their steps."""
        return self._generator.kv_cache_usage()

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
        min_p: float | None = None,
        stop_sequences: Iterable[ArrayLike] = (),
        repetition_penalty: float | None = None,
        presence_penalty: float | None = None,
        frequency_penalty: float | None = None,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
        prefix_allowed_tokens_fn: Callable[[int, list[int]], ArrayLike] | None = None,
        num_beams: int | None = None,
        length_penalty: float | None = None,
        prompt_lookup_num_tokens: int | None = None,
    ) -> TokenStream:
        """The tokens that follow `prompt`, up to a stop token, `max_new_tokens` or the model's limit.

        The likeliest is taken, unless `temperature`, `top_k`, `top_p` or `min_p` is given. The stop tokens are by
        default the model's own. `run_options` can cancel the text, and their timeout is for all of it.
        """
        options = _generation_options(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            stop_tokens=stop_tokens,
            suppress_tokens=suppress_tokens,
            min_p=min_p,
            stop_sequences=stop_sequences,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            logit_bias=logit_bias,
            logprobs=logprobs,
            prefix_allowed_tokens_fn=prefix_allowed_tokens_fn,
            num_beams=num_beams,
            length_penalty=length_penalty,
            prompt_lookup_num_tokens=prompt_lookup_num_tokens,
        )
        tokens, feed = _token_ids(prompt, "the prompt"), dict(encoder_inputs or {})
        return TokenStream(self._generator.stream(tokens, options, feed, run_options))

    def generate(self, prompt: ArrayLike = (), **options: Any) -> list[int]:
        """All the tokens of `stream`, which takes the same arguments."""
        refuse_logprobs(options)
        return list(self.stream(prompt, **options))

    def complete(
        self,
        prompts: Iterable[ArrayLike],
        *,
        encoder_inputs: Iterable[Mapping[str, Any]] | None = None,
        run_options: _native.RunOptions | None = None,
        **options: Any,
    ) -> list[_native.Completion]:
        """Makes the texts of all the prompts together, with the options of `stream`.

        There are `num_return_sequences` for the first prompt, then those for the next. With an encoder, each prompt has
        inputs of its own.
        """
        tokens = [_token_ids(prompt, f"prompt {index}") for index, prompt in enumerate(prompts)]
        feeds = [dict(feed) for feed in encoder_inputs or ()]
        return self._generator.complete(tokens, _generation_options(**options), feeds, run_options)

    def generate_batch(self, prompts: Iterable[ArrayLike], **options: Any) -> list[list[int]]:
        """The token ids of `complete`, which takes the same arguments."""
        refuse_logprobs(options)
        return [[token.id for token in text.tokens] for text in self.complete(prompts, **options)]

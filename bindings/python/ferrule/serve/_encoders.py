"""Models that read a text and give a vector or a score, as sentence-transformers runs them."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding

from ferrule._batcher import Batcher
from ferrule._errors import InvalidModelError, UnsupportedError
from ferrule._plain_tokenizer import plain_tokenizer
from ferrule._saving import load_safetensors
from ferrule._text_generator import read_tokenizer
from ferrule.serve._errors import RequestError, check_limit
from ferrule.serve._files import ModelFiles
from ferrule.serve._tokenizing import encode

Floats = NDArray[np.float32]
Tokens = tuple[Sequence[int], Sequence[int]]
"""Their ids, and their types."""

TEXT_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
EMBEDDING_OUTPUTS = ("sentence_embedding", "token_embeddings", "last_hidden_state")

# By their names, in the order in which they are joined, each with its key in older configurations.
_POOLINGS: dict[str, tuple[str, Callable[[Floats], Floats]]] = {
    "cls": ("cls_token", lambda states: states[0]),
    "max": ("max_tokens", lambda states: states.max(0)),
    "mean": ("mean_tokens", lambda states: states.sum(0) / len(states)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda states: states.sum(0) / len(states) ** 0.5),
    "weightedmean": ("weightedmean_tokens", lambda states: np.average(states, 0, np.arange(1, len(states) + 1))),
    "lasttoken": ("lasttoken", lambda states: states[-1]),
}


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _activation(files: ModelFiles, qualified_name: str) -> Callable[[Floats], Floats]:
    functions: dict[str, Callable[[Floats], Floats]] = {"Identity": np.asarray, "Tanh": np.tanh, "Sigmoid": _sigmoid}
    if function := functions.get(qualified_name.rpartition(".")[2]):
        return function
    raise UnsupportedError(f"'{files.name}' needs the activation {qualified_name}, which the server lacks")


def normalized(vector: Floats) -> Floats:
    return vector / np.float32(max(float(vector @ vector) ** 0.5, 1e-12))


def _pooling(files: ModelFiles, folder: str) -> Callable[[Floats], Floats]:
    config = files.json(f"{folder}/config.json")
    names = config.get("pooling_mode") or [
        name for name, (key, _) in _POOLINGS.items() if config.get(f"pooling_mode_{key}")
    ]
    names = [names] if isinstance(names, str) else names
    if not names or not set(names) <= set(_POOLINGS):
        raise InvalidModelError(f"'{files.folder / folder / 'config.json'}' is absent, or names no known pooling")
    return lambda states: np.concatenate([_POOLINGS[name][1](states) for name in names])


def _dense(files: ModelFiles, folder: str) -> Callable[[Floats], Floats]:
    weights = {
        name: np.asarray(each.numpy(), np.float32)
        for name, each in load_safetensors(files.folder / folder / "model.safetensors").items()
    }
    activation = _activation(files, files.json(f"{folder}/config.json").get("activation_function", "Tanh"))
    return lambda vector: activation(weights["linear.weight"] @ vector + weights.get("linear.bias", 0))


def _length_limit(files: ModelFiles) -> int:
    if own := files.json("sentence_bert_config.json").get("max_seq_length"):
        return int(own)
    positions = files.json("config.json").get("max_position_embeddings") or 512
    return int(min(files.json("tokenizer_config.json").get("model_max_length") or positions, positions))


class _Encoder:
    def __init__(self, files: ModelFiles, batcher: Batcher, output: str) -> None:
        self.batcher, self._output = batcher, output
        sizes = next(spec.shape for spec in batcher.engine.inputs if spec.name == "input_ids")
        self._fixed_length = sizes[-1] if sizes and isinstance(sizes[-1], int) else 0
        self._max_length = min(_length_limit(files), self._fixed_length or sys.maxsize)
        self._tokenizer = plain_tokenizer(read_tokenizer(files.folder))
        self._tokenizer.enable_truncation(self._max_length)
        self._dtypes = {each.name: each.dtype for each in batcher.engine.io_tensors if each.direction == "input"}
        if self._fixed_length and "attention_mask" not in self._dtypes:
            raise UnsupportedError(f"'{files.name}' has a fixed length and no mask, so it cannot read texts")

    def _feed(self, ids: Sequence[int], types: Sequence[int]) -> dict[str, NDArray[Any]]:
        rows = {
            "input_ids": ids,
            "token_type_ids": types,
            "attention_mask": [1] * len(ids),
            "position_ids": range(len(ids)),
        }
        padding = [0] * (self._fixed_length - len(ids))
        return {name: np.array([[*rows[name], *padding]], dtype) for name, dtype in self._dtypes.items()}

    async def _run(self, texts: Sequence[Tokens], at_once: int, finish: Callable[[Floats], Any]) -> list[Any]:
        """Each text is a request of its own. The others wait here, so that a long list holds nobody up."""
        results: list[Any] = [None] * len(texts)
        by_length = iter(sorted(range(len(texts)), key=lambda index: len(texts[index][0])))

        async def take_turns() -> None:
            for index in by_length:
                answer = self.batcher.submit([self._output], self._feed(*texts[index]))
                output = np.asarray((await asyncio.wrap_future(answer))[0][0], np.float32)
                results[index] = finish(output[: len(texts[index][0])] if output.ndim == 2 else output)

        if at_once == 1:
            await take_turns()
            return results
        turns = [asyncio.create_task(take_turns()) for _ in range(at_once)]
        try:
            await asyncio.gather(*turns)
        finally:
            for turn in turns:
                turn.cancel()
        return results


def _tokens_of(encodings: Sequence[Encoding]) -> list[Tokens]:
    return [(encoding.ids, encoding.type_ids) for encoding in encodings]


class Embedder(_Encoder):
    def __init__(self, files: ModelFiles, batcher: Batcher) -> None:
        outputs = [spec.name for spec in batcher.engine.outputs]
        output = next((name for name in EMBEDDING_OUTPUTS if name in outputs), outputs[0])
        super().__init__(files, batcher, output)
        self._lowers = bool(files.json("sentence_bert_config.json").get("do_lower_case"))
        settings = files.json("config_sentence_transformers.json")
        self._prompt: str = (settings.get("prompts") or {}).get(settings.get("default_prompt_name"), "")
        modules = [(each["type"].rpartition(".")[2], each["path"]) for each in files.json("modules.json")]
        self._normalizes = any(kind == "Normalize" for kind, _ in modules)
        later = modules[1:] or ([("Pooling", "1_Pooling")] if files.has("1_Pooling/config.json") else [])
        self._steps: list[Callable[[Floats], Floats]] = []
        if output != "sentence_embedding":
            self._steps = [self._step(files, *module) for module in later] or [_POOLINGS["mean"][1]]

    def _step(self, files: ModelFiles, kind: str, folder: str) -> Callable[[Floats], Floats]:
        if kind == "Pooling" and self._prompt and not files.json(f"{folder}/config.json").get("include_prompt", True):
            raise UnsupportedError(
                f"'{files.name}' leaves its default prompt out of its pooling, which the server cannot"
            )
        if kind not in ("Pooling", "Dense", "Normalize"):
            raise UnsupportedError(f"'{files.name}' needs sentence-transformers' module {kind}, which the server lacks")
        return normalized if kind == "Normalize" else (_pooling if kind == "Pooling" else _dense)(files, folder)

    async def tokenize(self, texts: Sequence[str]) -> list[Tokens]:
        whole = [(self._prompt + text).strip() for text in texts]
        return _tokens_of(await encode(self._tokenizer, [text.lower() for text in whole] if self._lowers else whole))

    def checked(self, lists: Sequence[Sequence[int]]) -> list[Tokens]:
        check_limit(max(map(len, lists)), self._max_length, "tokens in one input", "input")
        if (largest := max(map(max, lists))) >= self._tokenizer.get_vocab_size():
            raise RequestError(400, f"{largest} is not one of this model's tokens; send text instead", param="input")
        return [(ids, [0] * len(ids)) for ids in lists]

    async def embed(self, texts: Sequence[Tokens], at_once: int, dimensions: int | None) -> list[Floats]:
        def finish(vector: Floats) -> Floats:
            # A graph that pools has any dense layers in it too.
            for step in self._steps if vector.ndim == 2 else [normalized] * self._normalizes:
                vector = step(vector)
            if dimensions is None:
                return vector
            if dimensions > len(vector):
                raise RequestError(400, f"this model's embeddings have {len(vector)} dimensions", param="dimensions")
            return normalized(vector[:dimensions]) if self._normalizes else vector[:dimensions]

        if not all(ids for ids, _ in texts):
            raise RequestError(400, "an input has no tokens", param="input")
        return await self._run(texts, at_once, finish)


class Reranker(_Encoder):
    def __init__(self, files: ModelFiles, batcher: Batcher) -> None:
        super().__init__(files, batcher, batcher.engine.outputs[0].name)
        config = files.json("config.json")
        self._activation = _activation(
            files,
            files.json("config_sentence_transformers.json").get("activation_fn")
            or config.get("sentence_transformers", {}).get("activation_fn")
            or config.get("sbert_ce_default_activation_function")
            or "Sigmoid",
        )

    async def tokenize(self, query: str, documents: Sequence[str]) -> list[Tokens]:
        return _tokens_of(await encode(self._tokenizer, [(query.strip(), each.strip()) for each in documents]))

    async def score(self, pairs: Sequence[Tokens], at_once: int) -> list[float]:
        return await self._run(pairs, at_once, lambda logits: self._activation(logits).item())

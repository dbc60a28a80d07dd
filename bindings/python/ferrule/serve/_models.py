"""The models that are served, and how much work each has accepted."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeVar

from ferrule._batcher import Batcher
from ferrule._errors import Error, InvalidArgumentError, InvalidModelError
from ferrule.serve._encoders import EMBEDDING_OUTPUTS, TEXT_INPUTS, Embedder, Reranker
from ferrule.serve._errors import RequestError
from ferrule.serve._files import ModelFiles, find_model
from ferrule.serve._language_model import LanguageModel
from ferrule.serve._settings import Settings, session_options

_Task = TypeVar("_Task", Embedder, Reranker, LanguageModel)
_TASK_NAMES = {Embedder: "an embedding model", Reranker: "a cross-encoder", LanguageModel: "a language model"}


def _is_language_model(files: ModelFiles) -> bool:
    config = files.json("config.json")
    names = config.get("architectures") or []
    says_so = files.has("genai_config.json") or any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in names)
    return says_so and not files.has("modules.json")


class ServedModel:
    def __init__(self, files: ModelFiles, settings: Settings) -> None:
        self.name, self.created, self.accepted = files.name, int(time.time()), 0
        self._files, self._settings = files, settings
        self._batcher: Batcher | None = None
        self._loading = asyncio.Lock()
        try:
            self.task = self._load_task()
        except Error:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InvalidModelError(
                f"a JSON file in '{files.folder}' does not have its usual form: {error!r}"
            ) from error

    def _load_batcher(self, *, skip_padding: bool = False) -> Batcher:
        settings = self._settings
        return Batcher(
            self._files.graph,
            session_options(settings, skip_padding=skip_padding),
            max_batch_size=settings.max_batch_size,
            max_queue_size=settings.max_concurrent_requests,
        )

    def _load_task(self) -> Embedder | Reranker | LanguageModel | None:
        files = self._files
        if not files.has("tokenizer.json"):
            self._batcher = self._load_batcher()
            return None
        if _is_language_model(files):
            return LanguageModel(files, self._settings)
        batcher = self._load_batcher()
        inputs, outputs = {spec.name for spec in batcher.engine.inputs}, batcher.engine.outputs
        reads_text = "input_ids" in inputs and inputs <= TEXT_INPUTS
        if any(name.startswith("past") for name in inputs) and outputs[0].name == "logits":
            del batcher
            return LanguageModel(files, self._settings)
        gives_states = len(outputs[0].shape) == 3 and "logits" not in outputs[0].name
        if reads_text and (gives_states or any(spec.name in EMBEDDING_OUTPUTS for spec in outputs)):
            del batcher
            return Embedder(files, self._load_batcher(skip_padding="attention_mask" in inputs))
        self._batcher = batcher
        if reads_text and len(outputs[0].shape) == 2 and outputs[0].shape[1] == 1:
            return Reranker(files, batcher)
        return Embedder(files, batcher) if reads_text and files.has("modules.json") else None

    def task_as(self, kind: type[_Task]) -> _Task:
        if not isinstance(self.task, kind):
            message = f"'{self.name}' is not {_TASK_NAMES[kind]} with a tokenizer.json"
            raise RequestError(400, message, param="model")
        return self.task

    async def batcher(self) -> Batcher:
        """For the graph as it is. A task that changes the graph has its own, so this may first have to be loaded."""
        return await asyncio.shield(self._load_once()) if self._batcher is None else self._batcher

    async def _load_once(self) -> Batcher:
        async with self._loading:
            self._batcher = self._batcher or await asyncio.to_thread(self._load_batcher)
            return self._batcher

    def mean_batch_size(self) -> float:
        batcher = self.task.batcher if isinstance(self.task, Embedder) else self._batcher
        usage = batcher.usage() if batcher else None
        return usage.requests / usage.batches if usage and usage.batches else 0

    def accept(self, wanted: int, held: ExitStack) -> int:
        """Takes places in the queue, at most a batch of them, and says how many."""
        limit = self._settings.max_concurrent_requests
        places = min(wanted, self._settings.max_batch_size, limit)
        if self.accepted + places > limit:
            raise RequestError(429, f"'{self.name}' is busy; try again later", code="rate_limit_exceeded")
        self.accepted += places
        held.callback(self._give_back, places)
        return places

    def _give_back(self, places: int) -> None:
        self.accepted -= places


class Models(dict[str, ServedModel]):
    """By their names. A request can only choose among these, and so never names a file."""

    def __init__(self, given: Sequence[str], settings: Settings) -> None:
        found = [find_model(each) for each in given]
        names = [files.name for files in found]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InvalidArgumentError(f"two models would be served as '{twice}'; give their folders, or rename one")
        super().__init__({files.name: ServedModel(files, settings) for files in found})

    def __missing__(self, name: str) -> ServedModel:
        message = f"there is no model {name[:200]!r}; the models are {', '.join(map(repr, self))}"
        raise RequestError(404, message, param="model", code="model_not_found")

"""OpenAI's protocol, and reranking in the form that Cohere and Jina share."""

import base64
from collections.abc import Sequence
from typing import Any

from starlette.responses import Response

from ferrule.serve._answers import Answer, ChatAnswer, CompletionAnswer
from ferrule.serve._encoders import Embedder, Floats, Reranker
from ferrule.serve._endpoint import Call, Operation, json_response
from ferrule.serve._errors import RequestError, check_limit
from ferrule.serve._forms import ChatRequest, CompletionRequest, EmbeddingRequest, GenerationRequest, RerankRequest
from ferrule.serve._json_grammar import allowed_tokens
from ferrule.serve._language_model import LanguageModel, Text
from ferrule.serve._metrics import Metrics
from ferrule.serve._models import Models, ServedModel
from ferrule.serve._settings import Settings

_SAMPLING = {"temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"}
_USUAL_COMPLETION_TOKENS = 16
# JSON may escape a character as 6 bytes, and a token's id takes up to 8.
_BYTES_PER_CHARACTER, _OTHER_BYTES = 8, 256 << 10


def _as_list(given: str | list[Any]) -> list[Any]:
    """One text or list of tokens stands for a list of it."""
    return [given] if isinstance(given, str) or isinstance(given[0], int) else given


def _card_of(model: ServedModel) -> dict[str, Any]:
    return {"id": model.name, "object": "model", "created": model.created, "owned_by": "ferrule"}


def _written(vector: Floats, form: str) -> Any:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode() if form == "base64" else vector.tolist()


class OpenAiRoutes:
    def __init__(self, models: Models, settings: Settings, metrics: Metrics) -> None:
        self._models, self._settings, self._metrics = models, settings, metrics

    def operations(self) -> list[Operation]:
        most_bytes = _BYTES_PER_CHARACTER * self._settings.max_text_length + _OTHER_BYTES
        return [
            Operation("POST", "/v1/embeddings", self.embed, EmbeddingRequest, most_bytes),
            Operation("POST", "/v1/chat/completions", self.chat, ChatRequest, most_bytes),
            Operation("POST", "/v1/completions", self.complete, CompletionRequest, most_bytes),
            Operation("POST", "/v1/rerank", self.rerank, RerankRequest, most_bytes),
            Operation("GET", "/v1/models", self.list_models),
            Operation("GET", "/v1/models/{name:path}", self.describe),
        ]

    async def list_models(self, _: Call) -> Response:
        """The models."""
        return json_response({"object": "list", "data": [*map(_card_of, self._models.values())]})

    async def describe(self, call: Call) -> Response:
        """One model."""
        return json_response(_card_of(self._models[call.request.path_params["name"]]))

    def _check_texts(self, texts: Sequence[Sequence[Any]], param: str, repeated: str = "") -> None:
        check_limit(len(texts), self._settings.max_inputs, "texts", param)
        length = sum(map(len, texts)) + len(texts) * len(repeated)
        check_limit(length, self._settings.max_text_length, "characters", param)

    def _usage(self, model: ServedModel, tokens: int) -> dict[str, int]:
        self._metrics.count_tokens(model.name, tokens)
        return {"prompt_tokens": tokens, "total_tokens": tokens}

    async def embed(self, call: Call) -> Response:
        """A vector for each text. One that is longer than the model reads is cut short."""
        request = call.parse(EmbeddingRequest)
        model = self._models[request.model]
        embedder, inputs = model.task_as(Embedder), _as_list(request.input)
        self._check_texts(inputs, "input")
        at_once = model.accept(len(inputs), call.held)
        texts = await embedder.tokenize(inputs) if isinstance(inputs[0], str) else embedder.checked(inputs)
        data = [
            {"object": "embedding", "index": index, "embedding": _written(vector, request.encoding_format)}
            for index, vector in enumerate(await embedder.embed(texts, at_once, request.dimensions))
        ]
        usage = self._usage(model, sum(len(ids) for ids, _ in texts))
        return json_response({"object": "list", "model": model.name, "data": data, "usage": usage})

    async def rerank(self, call: Call) -> Response:
        """Documents by their relevance to a query, the best first."""
        request = call.parse(RerankRequest)
        model = self._models[request.model]
        reranker = model.task_as(Reranker)
        documents = [each if isinstance(each, str) else each.text for each in request.documents]
        self._check_texts(documents, "documents", request.query)
        at_once = model.accept(len(documents), call.held)
        pairs = await reranker.tokenize(request.query, documents)
        scores = await reranker.score(pairs, at_once)
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": documents[index]}} if request.return_documents else {})
            for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: request.top_n]
        ]
        usage = self._usage(model, sum(len(ids) for ids, _ in pairs))
        return json_response({"model": model.name, "results": results, "usage": usage})

    async def chat(self, call: Call) -> Response:
        """Answers messages, at once or as server-sent events."""
        request = call.parse(ChatRequest)
        if request.top_logprobs and not request.logprobs:
            raise RequestError(400, "top_logprobs needs logprobs to be true", param="top_logprobs")
        messages = [
            {
                "role": "system" if each.role == "developer" else each.role,
                "content": each.content if isinstance(each.content, str) else "\n".join(p.text for p in each.content),
            }
            | ({"name": each.name} if each.name else {})
            for each in request.messages
        ]
        self._check_texts(["".join(message.values()) for message in messages], "messages")
        limits = filter(None, (request.max_completion_tokens, request.max_tokens))
        count = min(limits, default=self._settings.max_new_tokens)
        model = self._accept_texts(call, request, request.n, count)
        prompt = await model.tokenize_messages(messages)
        model.check_prompt(prompt, "messages")
        options = {"max_new_tokens": count, "logprobs": (request.top_logprobs or 0) if request.logprobs else None}
        return await self._generate(call, request, [prompt], options, ChatAnswer)

    async def complete(self, call: Call) -> Response:
        """Continues texts, at once or as server-sent events."""
        request = call.parse(CompletionRequest)
        given = _as_list(request.prompt)
        self._check_texts(given, "prompt")
        count = request.max_tokens or min(_USUAL_COMPLETION_TOKENS, self._settings.max_new_tokens)
        model = self._accept_texts(call, request, len(given) * request.n, count)
        prompts = await model.tokenize(given) if isinstance(given[0], str) else given
        for prompt in prompts:
            model.check_prompt(prompt, "prompt")
        options = {"max_new_tokens": count, "logprobs": request.logprobs}
        return await self._generate(call, request, prompts, options, CompletionAnswer)

    def _accept_texts(self, call: Call, request: GenerationRequest, texts: int, tokens: int) -> LanguageModel:
        model = self._models[request.model]
        task, settings = model.task_as(LanguageModel), self._settings
        check_limit(tokens, settings.max_new_tokens, "tokens to generate", "max_tokens")
        check_limit(texts, min(settings.max_batch_size, settings.max_concurrent_requests), "texts to generate", "n")
        model.accept(texts, call.held)
        return task

    async def _generate(
        self,
        call: Call,
        request: GenerationRequest,
        prompts: list[list[int]],
        options: dict[str, Any],
        form: type[Answer],
    ) -> Response:
        model = self._models[request.model].task_as(LanguageModel)
        options |= request.model_dump(include=_SAMPLING)
        if request.top_p == 0:
            options |= {"top_p": None, "top_k": 1}
        options["logit_bias"] = {int(token): bias for token, bias in request.logit_bias.items()}
        grammar = None
        if request.response_format.type != "text":
            given = request.response_format.json_schema
            schema = given.schema_ if given else {"type": "object"}
            grammar = await model.grammars.compile(schema)
            options["stop_tokens"] = [model.stop_token]
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        texts = []
        for prompt in prompts:
            for sample in range(request.n):
                own = {
                    "seed": None if request.seed is None else (request.seed + sample) % 2**64,
                    "prefix_allowed_tokens_fn": grammar and allowed_tokens(grammar, len(prompt)),
                }
                texts.append(Text(prompt, form is CompletionAnswer, stops, options | own))
        answer = form(request.model, model, sum(map(len, prompts)), options["logprobs"] is not None)
        call.held.callback(lambda: self._metrics.count_tokens(request.model, answer.prompt_tokens, answer.new_tokens))
        pieces = model.start(texts, call.held)
        return await (
            answer.stream(pieces, request.stream_options.include_usage) if request.stream else answer.whole(pieces)
        )

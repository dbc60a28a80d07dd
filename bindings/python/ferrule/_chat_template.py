"""Turning messages into token ids, by the template that comes with a model."""

import itertools
import json
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
from tokenizers import Tokenizer

from ferrule._errors import InvalidArgumentError, InvalidModelError


def _refuse(message: str) -> NoReturn:
    raise InvalidArgumentError(f"the chat template refuses these messages: {message}")


def _compile(source: str) -> jinja2.Template:
    """With the settings and the helpers that templates written for transformers count on."""
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **({"ensure_ascii": False} | options))
    sandbox.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    # These tags mark the assistant's words for training, and write nothing.
    return sandbox.from_string(re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", source))


class ChatTemplate:
    def __init__(self, folder: Path, tokenizer: Tokenizer) -> None:
        settings, own_file = folder / "tokenizer_config.json", folder / "chat_template.jinja"
        try:
            config = json.loads(settings.read_bytes()) if settings.exists() else {}
            source = own_file.read_text(encoding="utf-8-sig") if own_file.exists() else config.get("chat_template")
            if isinstance(source, list):
                source = {entry["name"]: entry["template"] for entry in source}.get("default")
            if not source:
                raise InvalidArgumentError(f"'{folder}' has no chat template: give a string in place of messages")
            self._template = _compile(source)
        except json.JSONDecodeError as error:
            raise InvalidModelError(f"'{settings}' is not JSON: {error}") from error
        except (UnicodeDecodeError, jinja2.TemplateError) as error:
            raise InvalidModelError(f"the chat template of '{folder}' cannot be read: {error}") from error
        self._named_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
        self._tokenizer = tokenizer
        self._plain_tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self._plain_tokenizer.encode_special_tokens = True
        added = tokenizer.get_added_tokens_decoder()
        self._specials = {number: token.content for number, token in added.items() if token.special}
        self._marker = secrets.token_hex(16)

    def _marked(self, value: Any) -> Any:
        """A marker breaks up each special token that a message spells, so that it stays text."""
        if isinstance(value, str):
            for token in self._specials.values():
                value = value.replace(token, token[0] + self._marker + token[1:])
            return value
        if isinstance(value, Mapping):
            return {self._marked(key): self._marked(item) for key, item in value.items()}
        return [self._marked(item) for item in value] if isinstance(value, list | tuple) else value

    def encode(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> list[int]:
        given = self._marked({"add_generation_prompt": True, **variables, "messages": list(messages)})
        try:
            text = self._template.render(self._named_tokens | given)
        except (jinja2.TemplateError, TypeError) as error:
            _refuse(str(error))
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        tokens: list[int] = []
        for _, group in itertools.groupby(
            zip(encoding.ids, encoding.offsets, strict=True), lambda pair: pair[0] in self._specials
        ):
            ids, offsets = zip(*group, strict=True)
            run = text[offsets[0][0] : offsets[-1][1]]
            if self._marker in run:
                tokens += self._plain_tokenizer.encode(run.replace(self._marker, ""), add_special_tokens=False).ids
            else:
                tokens += ids
        return tokens

"""Turning messages into token ids, by the template that comes with a model."""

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
from ferrule._plain_tokenizer import plain_tokenizer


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
        self._plain_tokenizer = plain_tokenizer(tokenizer)
        added = tokenizer.get_added_tokens_decoder()
        self._specials = {number: token.content for number, token in added.items() if token.special}
        self._beginnings = {token[:size] for token in self._specials.values() for size in range(1, len(token))}
        # Text that follows a special token does not start the whole.
        if getattr(self._plain_tokenizer.pre_tokenizer, "prepend_scheme", None) == "first":
            self._plain_tokenizer.pre_tokenizer.prepend_scheme = "never"
        self._marker = secrets.token_hex(16)

    def _marked(self, value: Any) -> Any:
        """A marker breaks up each special token that a message spells, or starts for the next string to finish."""
        if isinstance(value, str):
            for token in self._specials.values():
                value = value.replace(token, token[0] + self._marker + token[1:])
            kept = value.rstrip()
            cuts = [len(kept) - len(start) + 1 for start in self._beginnings if kept.endswith(start)]
            for cut in sorted(cuts, reverse=True):
                value = value[:cut] + self._marker + value[cut:]
            return value
        if isinstance(value, Mapping):
            return {self._marked(key): self._marked(item) for key, item in value.items()}
        return [self._marked(item) for item in value] if isinstance(value, list | tuple) else value

    def encode(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> list[int]:
        given = self._marked({"add_generation_prompt": True, **variables, "messages": list(messages)})
        given |= {name: value for name, value in variables.items() if name.endswith("_token")}
        try:
            text = self._template.render(self._named_tokens | given)
        except (jinja2.TemplateError, TypeError) as error:
            _refuse(str(error))
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        tokens: list[int] = []
        run: list[int] = []
        run_start = 0
        for token, (start, end) in [*zip(encoding.ids, encoding.offsets, strict=True), (None, (len(text), len(text)))]:
            if token is not None and token not in self._specials:
                run.append(token)
                continue
            if self._marker in (spelled := text[run_start:start]):
                run = self._plain_tokenizer.encode(spelled.replace(self._marker, ""), add_special_tokens=False).ids
            tokens += run if token is None else [*run, token]
            run, run_start = [], end
        return tokens

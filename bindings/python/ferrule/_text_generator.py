"""Text in and text out, on top of the Generator."""

import functools
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ferrule._errors import FileError, InvalidArgumentError
from ferrule._generator import Generator
from ferrule._loading import Path

if TYPE_CHECKING:
    from ferrule._chat_template import ChatTemplate

Prompt = str | Sequence[Mapping[str, Any]]


def _cut_at(stops: Sequence[str], pieces: Iterable[str]) -> Iterator[str]:
    """An end that may turn out to be the start of a stop is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop in held]:
            held = held[: min(found)]
            break
        settled = next((i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops)), len(held))
        if settled:
            yield held[:settled]
        held = held[settled:]
    if held:
        yield held


class TextGenerator:
    """Answers messages, or continues a string, with an exported decoder. It needs the extra `ferrule[text]`."""

    def __init__(self, folder: Path, *arguments: Any, **options: Any) -> None:
        """`folder` is an export with its `tokenizer.json`. The other arguments are those of `Generator`."""
        from tokenizers import Tokenizer

        self._folder = pathlib.Path(folder)
        try:
            self._tokenizer = Tokenizer.from_str((self._folder / "tokenizer.json").read_text(encoding="utf-8-sig"))
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise FileError(f"the tokenizer.json of '{folder}' cannot be read: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._generator = Generator(folder, *arguments, **options)

    @property
    def generator(self) -> Generator:
        """The Generator that makes the tokens."""
        return self._generator

    @functools.cached_property
    def _template(self) -> "ChatTemplate":
        from ferrule._chat_template import ChatTemplate

        return ChatTemplate(self._folder, self._tokenizer)

    def encode(self, prompt: Prompt, chat_template_kwargs: Mapping[str, Any] | None = None) -> list[int]:
        """The tokens of a string as it is, or of messages in the model's chat template.

        A special token that is spelled in a message stays text. `chat_template_kwargs` has more variables for the
        template, such as `tools`.
        """
        if isinstance(prompt, str):
            if chat_template_kwargs:
                raise InvalidArgumentError("chat_template_kwargs needs messages, but the prompt is a string")
            return list(self._tokenizer.encode(prompt).ids)
        messages = list(prompt)
        if not all(isinstance(message, Mapping) and "role" in message for message in messages):
            raise InvalidArgumentError("a prompt is a string, or a list of dictionaries with 'role' and 'content'")
        return self._template.encode(messages, chat_template_kwargs or {})

    def _decode(self, tokens: Iterable[int], context: list[int]) -> Iterator[str]:
        from tokenizers.decoders import DecodeStream

        # A token may hold only part of a character, and whether it starts with a space depends on the one before.
        decoder = DecodeStream(ids=context, skip_special_tokens=True)
        held: list[int] = []
        for token in tokens:
            held.append(token)
            if piece := decoder.step(self._tokenizer, token):
                held.clear()
                yield piece
        if rest := self._tokenizer.decode(held):
            yield rest

    def stream(
        self,
        prompt: Prompt,
        *,
        stop_strings: str | Iterable[str] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """The new text, piece by piece, up to any of the `stop_strings`. The options are `Generator.stream`'s."""
        stops = [stop_strings] if isinstance(stop_strings, str) else list(stop_strings)
        if not all(stops):
            raise InvalidArgumentError("a stop string is empty")
        # A special token is no part of the text, so it must stop the tokens themselves.
        added = self._tokenizer.get_added_tokens_decoder()
        if specials := [[number] for number, token in added.items() if token.special and token.content in stops]:
            options["stop_sequences"] = [*(options.get("stop_sequences") or ()), *specials]
        tokens = self.encode(prompt, chat_template_kwargs)
        context = tokens if isinstance(prompt, str) else []
        return _cut_at(stops, self._decode(self._generator.stream(tokens, **options), context))

    def generate(self, prompt: Prompt, **options: Any) -> str:
        """All the text of `stream`, which takes the same arguments."""
        return "".join(self.stream(prompt, **options))

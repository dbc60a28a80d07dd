"""Text in and text out, on top of the Generator."""

import functools
import pathlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from ferrule._errors import FileError, InvalidArgumentError
from ferrule._generator import Generator, refuse_logprobs
from ferrule._loading import Path
from ferrule._options import SessionOptions

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from ferrule._chat_template import ChatTemplate
    from ferrule._detokenizer import Detokenizer

Prompt = str | Sequence[Mapping[str, Any]]


def read_tokenizer(folder: pathlib.Path) -> "Tokenizer":
    """It neither truncates nor pads, whatever its file says."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8-sig"))
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise FileError(f"the tokenizer.json of '{folder}' cannot be read: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _pieces(tokens: Iterable[int], detokenizer: "Detokenizer") -> Iterator[str]:
    for token in tokens:
        yield detokenizer.add(token)
        if detokenizer.has_stopped:
            return
    yield detokenizer.finish()


class TextGenerator:
    """Answers messages, or continues a string, with an exported decoder. It needs the extra `ferrule[text]`."""

    def __init__(
        self,
        folder: Path,
        options: SessionOptions | None = None,
        providers: Sequence[str] = (),
        *,
        max_length: int | None = None,
        kv_cache_limit: int | None = None,
        kv_cache_type: DTypeLike | None = None,
    ) -> None:
        """`folder` is an export with its `tokenizer.json`. The other arguments are those of `Generator`."""
        self._folder = pathlib.Path(folder)
        self._tokenizer = read_tokenizer(self._folder)
        self._generator = Generator(
            folder,
            options,
            providers,
            max_length=max_length,
            kv_cache_limit=kv_cache_limit,
            kv_cache_type=kv_cache_type,
        )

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

    def stream(
        self,
        prompt: Prompt,
        *,
        stop_strings: str | Iterable[str] = (),
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """The new text, piece by piece, up to any of the `stop_strings`. The options are `Generator.stream`'s."""
        from ferrule._detokenizer import Detokenizer

        refuse_logprobs(options)
        stops = [stop_strings] if isinstance(stop_strings, str) else list(stop_strings)
        if not all(stops):
            raise InvalidArgumentError("a stop string is empty")
        tokens = self.encode(prompt, chat_template_kwargs)
        detokenizer = Detokenizer(self._tokenizer, tokens if isinstance(prompt, str) else [], stops)
        options["stop_sequences"] = [*(options.get("stop_sequences") or ()), *detokenizer.stop_sequences()]
        return (piece for piece in _pieces(self._generator.stream(tokens, **options), detokenizer) if piece)

    def generate(self, prompt: Prompt, **options: Any) -> str:
        """All the text of `stream`, which takes the same arguments."""
        return "".join(self.stream(prompt, **options))

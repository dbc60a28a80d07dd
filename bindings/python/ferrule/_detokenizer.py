"""Turning tokens into text as they come."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

_CONTEXT_TOKENS = 16


class Detokenizer:
    """The text ends before the first stop string, so an end that may turn out to start one is held back."""

    def __init__(self, tokenizer: Tokenizer, context: list[int], stops: Sequence[str]) -> None:
        self._tokenizer = tokenizer
        self._stops = stops
        # A token may hold only part of a character, and whether it starts with a space depends on the one before.
        context = context[-_CONTEXT_TOKENS:]
        while tokenizer.decode(context).endswith("\ufffd"):  # The decoder would take all of it for new text.
            context.pop()
        self._decoder = DecodeStream(ids=context, skip_special_tokens=True)
        self._held_tokens: list[int] = []
        self._held_text = ""
        self.has_stopped = False

    def stop_sequences(self) -> list[list[int]]:
        """A special token is no part of the text, so as a stop it must end the tokens themselves."""
        added = self._tokenizer.get_added_tokens_decoder() if self._stops else {}
        return [[number] for number, token in added.items() if token.special and token.content in self._stops]

    def add(self, token: int) -> str:
        """The text that this token settles."""
        self._held_tokens.append(token)
        piece = self._decoder.step(self._tokenizer, token)
        if not piece:
            return ""
        self._held_tokens.clear()
        return self._settle(piece)

    def finish(self) -> str:
        """What is still held back."""
        return self._settle(self._tokenizer.decode(self._held_tokens)) + self._held_text

    def _settle(self, piece: str) -> str:
        text = self._held_text + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.has_stopped, self._held_text = True, ""
            return text[: min(found)]
        end = next((i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self._stops)), len(text))
        self._held_text = text[end:]
        return text[:end]

"""Tokenizing users' text so that it stays text."""

import asyncio
import json
from collections.abc import Sequence

from tokenizers import Encoding, Tokenizer

# Up to about here, a thread would cost more than the work.
_MOST_CHARACTERS_INLINE = 1000


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that takes the spelling of a special token for ordinary characters."""
    description = json.loads(tokenizer.to_str())
    if description["model"]["type"] == "Unigram":  # Its vocabulary has them as pieces too.
        specials = {token["content"] for token in description["added_tokens"] if token["special"]}
        pieces = description["model"]["vocab"]
        description["model"]["vocab"] = [[piece, -1e4 if piece in specials else score] for piece, score in pieces]
    plain = Tokenizer.from_str(json.dumps(description))
    plain.encode_special_tokens = True
    return plain


async def encode(tokenizer: Tokenizer, texts: Sequence[str] | Sequence[tuple[str, str]]) -> list[Encoding]:
    if len(texts) == 1 and isinstance(texts[0], str) and len(texts[0]) <= _MOST_CHARACTERS_INLINE:
        return [tokenizer.encode(texts[0])]
    return list(await asyncio.to_thread(tokenizer.encode_batch_fast, texts))

"""Tokenizing without holding up the event loop."""

import asyncio
from collections.abc import Sequence

from tokenizers import Encoding, Tokenizer

# Up to about here, a thread would cost more than the work.
_MOST_CHARACTERS_INLINE = 1000


async def encode(tokenizer: Tokenizer, texts: Sequence[str] | Sequence[tuple[str, str]]) -> list[Encoding]:
    if len(texts) == 1 and isinstance(texts[0], str) and len(texts[0]) <= _MOST_CHARACTERS_INLINE:
        return [tokenizer.encode(texts[0])]
    return list(await asyncio.to_thread(tokenizer.encode_batch_fast, texts))

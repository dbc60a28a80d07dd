"""Tokenizing users' text so that it stays text."""

import json
import secrets

from tokenizers import Tokenizer
from tokenizers.models import Unigram


def _with_special_pieces_renamed(text: str) -> str:
    description = json.loads(text)
    specials = [token for token in description["added_tokens"] if token["special"]]
    names = {token["content"]: secrets.token_hex(16) for token in specials}
    description["model"]["vocab"] = [[names.get(piece, piece), score] for piece, score in description["model"]["vocab"]]
    for token in specials:
        token["content"] = names[token["content"]]
    return json.dumps(description)


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that takes the spelling of a special token for ordinary characters."""
    text = tokenizer.to_str()
    if isinstance(tokenizer.model, Unigram):  # They are pieces of its vocabulary too.
        text = _with_special_pieces_renamed(text)
    plain = Tokenizer.from_str(text)
    plain.encode_special_tokens = True
    return plain

"""Tokenizing users' text so that it stays text."""

import json
import secrets

from tokenizers import Tokenizer


def plain_tokenizer(tokenizer: Tokenizer) -> Tokenizer:
    """A copy that takes the spelling of a special token for ordinary characters."""
    description = json.loads(tokenizer.to_str())
    if description["model"]["type"] == "Unigram":  # They are pieces of its vocabulary too, so they get other names.
        specials = [token for token in description["added_tokens"] if token["special"]]
        names = {token["content"]: secrets.token_hex(16) for token in specials}
        description["model"]["vocab"] = [
            [names.get(piece, piece), score] for piece, score in description["model"]["vocab"]
        ]
        for token in specials:
            token["content"] = names[token["content"]]
    plain = Tokenizer.from_str(json.dumps(description))
    plain.encode_special_tokens = True
    return plain

"""Keeps users' text as text, even where it spells one of a model's special tokens."""

import re

from tokenizers import Tokenizer, normalizers
from transformers import PreTrainedTokenizerBase

# Tokenizers look for special tokens before they normalise. A character that splits the token, and that the
# normaliser then deletes, leaves exactly the tokens of the plain spelling.
VANISHING = "\ufdd0"
# For tokens that are looked for after normalising, and tokenizers without a normaliser: this one stays.
ZERO_WIDTH = "\u200b"
MARKUP_START = re.compile(r"<(?=[^<>\s]{1,60}>)|\[(?=/?[A-Z_]{3,30}\])")


def split_markup(text: str) -> str:
    """For a tokenizer that is out of reach: split all that is shaped like a special token."""
    return MARKUP_START.sub(rf"\g<0>{ZERO_WIDTH}", text)


def _delete_vanishing(backend: Tokenizer) -> None:
    """Have the normaliser delete `VANISHING`, unless it already does."""
    delete = normalizers.Replace(VANISHING, "")
    if not backend.normalizer:
        backend.normalizer = delete
    elif VANISHING in backend.normalizer.normalize_str(VANISHING):
        backend.normalizer = normalizers.Sequence([delete, backend.normalizer])


class PlainText:
    """Escapes text for one tokenizer, whose normaliser it extends to undo the escape."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is not None:
            _delete_vanishing(backend)
        self._splitters = {
            token.content: ZERO_WIDTH if backend is None or token.normalized else VANISHING
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content.startswith("<"))
        }
        # A look-ahead, so that tokens that overlap are each split.
        tokens = "|".join(map(re.escape, self._splitters)) or "(?!)"
        self._token_start = re.compile(f"(?=({tokens})).", flags=re.DOTALL)

    def escape(self, text: str) -> str:
        return self._token_start.sub(lambda match: match[0] + self._splitters[match[1]], text)

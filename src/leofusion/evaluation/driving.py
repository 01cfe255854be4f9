"""BLEU, METEOR and CIDEr over a set of long answers, as driving benchmarks such as LingoQA report them."""

import re
from collections.abc import Sequence
from statistics import fmean

from ..processing.questions import Row
from .metrics import references_of

# Penn Treebank's words without its punctuation: "can't" is "ca n't", "3.5" and "u-turn" stay whole.
_TOKEN = re.compile(r"\w+(?=n't\b)|n't\b|(?<=\w)'(?:s|re|ve|ll|d|m)\b|\w+(?:(?:[-/]|(?<=\d)[.,:](?=\d))\w+)*|[%$&]")


class _NoSynonyms:
    """In place of WordNet, which NLTK would have to download."""

    def synsets(self, word: str) -> list[object]:
        return []


def caption_tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower().replace("\u2019", "'"))


def require_driving_metrics() -> None:
    try:
        import nltk  # noqa: F401
        import pycocoevalcap.bleu.bleu  # noqa: F401
    except ImportError as error:
        raise ImportError('BLEU, METEOR and CIDEr need the extra `metrics`: pip install ".[metrics]"') from error


def driving_scores(answers: Sequence[str], rows: Sequence[Row], *, synonyms: bool = False) -> dict[str, float]:
    """Corpus BLEU-4 (0 to 1), mean METEOR (0 to 1) and CIDEr-D (0 to 10) over the labelled rows.

    CIDEr weighs n-grams by their rarity among these rows' references, so it means little on a few rows.

    Args:
        answers: One text for each row.
        rows: Each with its references in `answers`. Rows without any are left out.
        synonyms: Whether METEOR also matches through WordNet, which must then be installed.

    Returns:
        The scores under `bleu`, `meteor` and `cider`.

    Example:
        >>> scores = driving_scores(["The light is red."], [{"answers": ["the light is red"]}])
        >>> round(scores["bleu"], 2)
        1.0
    """
    require_driving_metrics()
    from nltk.corpus import wordnet
    from nltk.translate.meteor_score import meteor_score
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    if len(answers) != len(rows):
        raise ValueError(f"{len(answers)} answers for {len(rows)} rows")
    pairs = []
    for answer, row in zip(answers, rows, strict=True):
        references = [words for words in map(caption_tokens, references_of(row)) if words]
        if references:
            pairs.append((caption_tokens(answer), references))
    if not pairs:
        raise ValueError("no row has a reference answer")
    thesaurus = wordnet if synonyms else _NoSynonyms()
    try:
        meteor = fmean(meteor_score(references, answer, wordnet=thesaurus) for answer, references in pairs)
    except LookupError:
        raise ValueError("METEOR with synonyms needs WordNet: python -m nltk.downloader wordnet") from None
    given = {key: [" ".join(answer)] for key, (answer, _) in enumerate(pairs)}
    wanted = {key: [" ".join(words) for words in references] for key, (_, references) in enumerate(pairs)}
    bleu_by_order, _ = Bleu(4).compute_score(wanted, given, verbose=0)
    cider, _ = Cider().compute_score(wanted, given)
    return {"bleu": float(bleu_by_order[3]), "meteor": meteor, "cider": float(cider)}

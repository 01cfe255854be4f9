"""Options that were typed in `review`. Each joins every list of options like the one that it was typed for."""

from collections.abc import Iterable, Sequence

from .labels import by_text


class AddedOptions:
    """From pairs of a row's options and the text that was typed for it.

    Example:
        >>> AddedOptions([(["apple", "pear"], "kiwi")]).extend(["apple", "pear"])
        ['apple', 'pear', 'kiwi']
    """

    def __init__(self, typed: Iterable[tuple[Sequence[str], str]]) -> None:
        new = [(choices, text) for choices, text in typed if choices and by_text(text, choices) is None]
        self.texts = list(dict.fromkeys(text for _, text in new))
        self._added: dict[tuple[str, ...], list[str]] = {}
        for choices, text in new:
            added = self._added.setdefault(self._original(choices), [])
            if by_text(text, added) is None:
                added.append(text)

    def _original(self, choices: Sequence[str]) -> tuple[str, ...]:
        """An ensemble that was fitted between two rounds has the first round's options at the end of its list."""
        original = tuple(choices)
        while original and original[-1] in self.texts:
            original = original[:-1]
        return original

    def extend(self, choices: Sequence[str]) -> list[str]:
        """The list with its new options last. Those that it has keep their places, as labels and scores need."""
        added = self._added.get(self._original(choices), ())
        return [*choices, *(text for text in added if by_text(text, choices) is None)]

"""How an ensemble or a set of records names a member and says how it was run."""

import os
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

SCORINGS = ("auto", "letters", "options")
QUANTIZATIONS = ("4bit", "8bit")
RESOLUTIONS = ("auto", "processor", "native")
SELDOM_SET = ("quantize", "served_as", "fingerprint", "reported_as")


@dataclass
class MemberSpec:
    """
    Attributes:
        name: The member's key in results, and its column in records.
        model: A Hub id or a folder; `None` for a member that can only be replayed until it is bound.
        revision: The Hub commit that the member is pinned to.
        scoring: Score each option's letter in one pass ("letters"), or its whole text ("options"). "auto" is by
            letters where the options are few.
        opening: What the model writes before an option's letter; found by probing when `None`.
        choice_tiles, open_tiles: Most tiles an image for each kind of question; `None` for the model's own limit.
        max_new_tokens: Longest answer to a question that asks for a short one.
        recorded_as: Whether its recorded scores were "probabilities" or "logits", where they came from a file.
        quantize: Hold the language model in "4bit" or "8bit".
        served_as: The model's name at the endpoint that ran it. The address is the caller's to give, each time.
        resolution: "processor" is what the model's own processor gives. "auto" is that too, but enlarges a small
            picture less for SmolVLM. "native" gives no more tiles than the pixels fill.
        fingerprint: A hash of what has no revision to pin: a folder's weights, an object's code or a server's address.
        reported_as: The model that the server said it ran.
    """

    name: str
    model: str | None = None
    revision: str | None = None
    scoring: str = "auto"
    opening: str | None = None
    choice_tiles: int | None = None
    open_tiles: int | None = None
    max_new_tokens: int = 64
    recorded_as: str | None = None
    quantize: str | None = None
    served_as: str | None = None
    resolution: str = "auto"
    fingerprint: str | None = None
    reported_as: str | None = None

    def __post_init__(self) -> None:
        if self.scoring not in SCORINGS:
            raise ValueError(f"Member {self.name!r}: scoring is one of {SCORINGS}, not {self.scoring!r}.")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise ValueError(f"Member {self.name!r}: quantize is one of {QUANTIZATIONS}, not {self.quantize!r}.")
        if self.resolution not in RESOLUTIONS:
            raise ValueError(f"Member {self.name!r}: resolution is one of {RESOLUTIONS}, not {self.resolution!r}.")
        if "://" in (self.model or ""):
            raise ValueError(f"Member {self.name!r}: its model is an address. Only the caller can bind an endpoint.")
        for setting in ("choice_tiles", "open_tiles", "max_new_tokens"):
            if (value := getattr(self, setting)) is not None and not (isinstance(value, int) and value >= 1):
                raise ValueError(f"Member {self.name!r}: {setting} must be at least 1, not {value!r}.")

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> MemberSpec:
        if unknown := settings.keys() - {field.name for field in fields(cls)}:
            raise ValueError(f"Member {settings.get('name')!r} has unknown settings: {', '.join(sorted(unknown))}.")
        return cls(**settings)

    def scores_as(self, other: MemberSpec) -> bool:
        """Whether both are known to give the same outputs. A folder may have moved, and an opening be yet to find."""
        if not (self.fingerprint or self.model):
            return False
        unknown: dict[str, Any] = {"recorded_as": None} | ({"model": None} if self.fingerprint else {})
        unknown |= self._unknown_to_either(other, "opening", "reported_as")
        return replace(self, **unknown) == replace(other, **unknown)

    def differs_from(self, other: MemberSpec) -> bool:
        """Of recorded outputs, where what is not known of one of them has to pass for the same."""
        unknown = self._unknown_to_either(other, "opening", "reported_as", "fingerprint")
        unknown["recorded_as"] = None
        return not self.scores_as(other) and replace(self, **unknown) != replace(other, **unknown)

    def _unknown_to_either(self, other: MemberSpec, *settings: str) -> dict[str, Any]:
        return {name: None for name in settings if None in (getattr(self, name), getattr(other, name))}

    def to_dict(self) -> dict[str, Any]:
        """What few members have is left out where it is not set."""
        return {key: value for key, value in asdict(self).items() if value or key not in SELDOM_SET}


def from_format_1(settings: dict[str, Any]) -> dict[str, Any]:
    """A member as format 1 stored it, which had one resolution and so named none.

    A Hub id without a revision was only a column's name, and is not run unless the user binds it.
    """
    is_a_name = not settings.get("revision") and not os.path.isabs(settings.get("model") or "")
    return {"resolution": "native", **settings} | ({"model": None} if is_a_name else {})

"""What every fusion head takes and gives, and how it is stored."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, overload

import torch
from torch import nn

from ..configuration.configuration_v3fusion import Json
from ..processing.member_outputs import MemberOutput
from ..processing.prompts import answer_length, is_bare_question, request_form
from ..processing.questions import Question
from .text_hashes import text_key

type TeamOutputs = Sequence[Sequence[MemberOutput]]  # by member, then by question

DTYPE_BY_SUFFIX = {"keys": torch.int64, "bytes": torch.uint8}  # any other tensor is float32
# Format 1's names for the tensors that now have other ones.
FORMAT_1_NAMES = {
    "weight_0": "input_layer.weight",
    "bias_0": "input_layer.bias",
    "weight_1": "hidden_layer.weight",
    "bias_1": "hidden_layer.bias",
    "weight_2": "output_weight",
    "bias_2": "output_bias",
    "rivals": "rival_layer.weight",
    "direct": "skip_weight",
    "hidden_in": "residual_layer.weight",
    "hidden_bias": "residual_layer.bias",
    "hidden_out": "residual_weight",
}


def entropy(probs: torch.Tensor) -> torch.Tensor:
    """`(..., choices)` to `(...)`, in nats."""
    return torch.special.entr(probs).sum(-1)


def mutual_information(probs: torch.Tensor) -> torch.Tensor:
    """Eq. 6: the entropy of the members' mean less their mean entropy. `(rows, members, choices)` to `(rows,)`."""
    return (entropy(probs.mean(1)) - entropy(probs).mean(1)).clamp(min=0)


@dataclass
class Ranking:
    """A head's output for some rows.

    Attributes:
        values: `(rows, candidates)` how likely each is to be right; 0 where there is none.
        texts: For open questions, each row's candidates. For multiple choice they are the options.
        uncertainty: `(rows,)` Eq. 6 over the members.
        rectified: Like `values`, for the rows whose uncertainty is too high. For options, the members' mean.
        supported: `(rows,)` whether the head was fitted for such a row.
        without_prior: Like `values`, from the members' scores alone, where the head also has a prior on options.
        from_features: `(rows,)` whether it learned this very question from the members' features. Their own answers
            may then be worthless, and are nothing to fall back on.
    """

    values: torch.Tensor
    texts: list[list[str]] | None
    uncertainty: torch.Tensor
    rectified: torch.Tensor
    supported: torch.Tensor
    without_prior: torch.Tensor | None = None
    from_features: torch.Tensor | None = None

    def rectify(self, threshold: float | None) -> Self:
        if threshold is not None:
            self.values = torch.where(self.uncertainty[:, None] > threshold, self.rectified, self.values)
        return self

    def restrict(self, rows: torch.Tensor) -> None:
        """Take the head's word only for these `(rows,)`. The others' options get the members' mean."""
        self.supported = self.supported & rows
        if self.texts is None:
            self.values = torch.where(self.supported[:, None], self.values, self.rectified)

    @property
    def confidence(self) -> torch.Tensor:
        """`(rows,)` the top candidate's value."""
        return self.values.amax(1)

    @property
    def confidence_without_prior(self) -> torch.Tensor:
        """`(rows,)`. A prior may lower it, but never raise it."""
        if self.without_prior is None:
            return self.confidence
        return self.confidence.minimum(self._at_top(self.without_prior))

    @property
    def agrees_with_mean(self) -> torch.Tensor:
        """`(rows,)` whether the members' plain mean picks the same option."""
        if self.texts is not None:
            return torch.ones_like(self.supported)
        return self._at_top(self.rectified) >= self.rectified.amax(1)

    @property
    def stands_alone(self) -> torch.Tensor:
        """`(rows,)` whether the head's answer needs no member's support."""
        return torch.zeros_like(self.supported) if self.from_features is None else self.from_features & self.supported

    def _at_top(self, values: torch.Tensor) -> torch.Tensor:
        return values.gather(1, self.values.argmax(1, keepdim=True))[:, 0]


@overload
def frozen(tensor: torch.Tensor) -> nn.Parameter: ...
@overload
def frozen(tensor: torch.Tensor | None) -> nn.Parameter | None: ...
def frozen(tensor: torch.Tensor | None) -> nn.Parameter | None:
    return None if tensor is None else nn.Parameter(tensor.contiguous(), requires_grad=False)


def linear_layer(weight: torch.Tensor, bias: torch.Tensor | None = None) -> nn.Linear:
    """A frozen layer with these values. It draws no random numbers."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = frozen(weight)
    layer.register_parameter("bias", frozen(bias))
    return layer


class FittedModule(nn.Module):
    """A module whose sizes come from the data, and are therefore kept in the ensemble's config.

    Its constructor takes each tensor, linear layer and setting under the name of its attribute. Tensors whose
    names end in `_keys` or `_bytes` are integers.
    """

    setting_names: ClassVar[tuple[str, ...]] = ()

    def shapes(self) -> dict[str, list[int]]:
        return {name: list(tensor.shape) for name, tensor in self.named_parameters()}

    def to_config(self) -> Json:
        stored = {*self.setting_names, *(name.partition(".")[0] for name, _ in self.named_parameters())}
        for name in self._argument_names():
            if name not in stored and getattr(self, name) is not None:
                raise TypeError(f"{type(self).__name__}.{name} would not be saved: use `frozen`, or `setting_names`.")
        settings = {name: getattr(self, name) for name in self.setting_names}
        return {**settings, "shapes": self.shapes()}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        """Of the right sizes, for `from_pretrained` to fill."""
        arguments = {name: config[name] for name in cls.setting_names if name in config}
        layers: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for stored_name, shape in config.get("shapes", {}).items():
            is_current = stored_name in cls._argument_names()
            full_name = stored_name if is_current else FORMAT_1_NAMES.get(stored_name, stored_name)
            layer, _, name = full_name.rpartition(".")
            dtype = DTYPE_BY_SUFFIX.get(name.rpartition("_")[2], torch.float32)
            owner = layers[layer] if layer else arguments
            owner[name] = torch.zeros(shape, dtype=dtype)
        return cls(**arguments, **{name: linear_layer(**tensors) for name, tensors in layers.items()})

    @classmethod
    def _argument_names(cls) -> list[str]:
        return [name for name in inspect.signature(cls).parameters if name not in ("args", "kwargs")]


class Head(FittedModule):
    """Fuses members' outputs. `type_name` names the class in a config, and in `HEAD_TYPES`."""

    type_name: ClassVar[str]

    @property
    def needs_cross_likelihoods(self) -> bool:
        """Whether members are to rate each other's responses first."""
        return False

    def to_config(self) -> Json:
        return {"kind": self.type_name, **super().to_config()}

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        raise NotImplementedError


class FittedOpenHead(Head):
    """A head that learned to give short answers would clip the answer to any other request, so it knows its own.

    Args:
        best: The position of the team's best member, whose answer stands when a row is rectified.
        long_answers: Whether the fitted answers were long, so that it takes any request.
        request_keys: Hashes of how the fitted questions of unknown length were put. Format 1 has none.
    """

    def __init__(self, best: int, long_answers: bool, request_keys: torch.Tensor | None) -> None:
        super().__init__()
        self.best = best
        self.long_answers = long_answers
        self.request_keys = frozen(request_keys)

    def keep_requests(self, questions: Sequence[Question]) -> None:
        keys = {text_key(request_form(question)) for question in questions if answer_length(question) == "unknown"}
        self.request_keys = frozen(torch.tensor([0, *sorted(keys)]))  # 0 is no request's key

    def was_fitted_for(self, questions: Sequence[Question]) -> torch.Tensor:
        """`(rows,)`."""
        known = None if self.request_keys is None else set(self.request_keys.tolist())

        def is_supported(question: Question) -> bool:
            length = answer_length(question)
            if length != "unknown":
                return length == "short"
            return is_bare_question(question) if known is None else text_key(request_form(question)) in known

        return torch.tensor([self.long_answers or is_supported(question) for question in questions])


def by_question(outputs: TeamOutputs) -> list[tuple[MemberOutput, ...]]:
    return list(zip(*outputs, strict=True))


def responses_of(outputs: Sequence[MemberOutput]) -> list[str]:
    return [output.text or "" for output in outputs]


def embeddings_of(outputs: Sequence[MemberOutput]) -> torch.Tensor | None:
    """One member's `(rows, width)`, with NaN where a row has none; `None` if no row has any."""
    example = next((output.embedding for output in outputs if output.embedding is not None), None)
    if example is None:
        return None
    missing = torch.full_like(example, torch.nan)
    vectors = [missing if output.embedding is None else output.embedding for output in outputs]
    shapes = {tuple(vector.shape) for vector in vectors}
    if len(shapes) > 1:
        raise ValueError(f"One member's embeddings have different shapes: {sorted(shapes)}.")
    return torch.stack(vectors)

"""An ensemble's fitted numbers. Members are loaded by the pipeline, never stored here."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ..configuration.configuration_v3fusion import KINDS, Kind, V3FusionConfig
from ..configuration.ensemble_card import ensemble_card
from ..configuration.remote_code import export_code
from ..processing.questions import Question
from .answer_ranker import AnswerRanker
from .choice_heads import MeanHead, PaperMlp, SymmetricHead
from .consensus import ConsensusHead, LikelihoodHead
from .heads import FORMAT_1_NAMES, FittedModule, Head, TeamOutputs, frozen
from .led_head import LedHead
from .novelty import ImageNovelty, WordingNovelty
from .probe_head import ProbeHead
from .stop_gate import StopGate, gate_inputs
from .value_head import ValueHead

if TYPE_CHECKING:  # Remote code is found by its imports: this one keeps the pipeline in every saved copy.
    from ..pipelines.pipeline_v3fusion import V3FusionPipeline  # noqa: F401

HEAD_TYPES: dict[str, type[Head]] = {
    head.type_name: head
    for head in (
        MeanHead,
        PaperMlp,
        SymmetricHead,
        ProbeHead,
        ConsensusHead,
        LikelihoodHead,
        ValueHead,
        AnswerRanker,
        LedHead,
    )
}
# Format 1 kept each module's weights under `tensors`.
FORMAT_1_KEYS = {rf"\.tensors\.{old}$": f".{new}" for old, new in FORMAT_1_NAMES.items()} | {r"\.tensors\.": "."}


class FittedPictures(FittedModule):
    """For each fitted row with a picture: a hash of its wording, and a sketch of the picture."""

    def __init__(self, wording_keys: torch.Tensor | None = None, sketch_bytes: torch.Tensor | None = None) -> None:
        super().__init__()
        self.wording_keys = frozen(wording_keys)
        self.sketch_bytes = frozen(sketch_bytes)


class V3FusionModel(PreTrainedModel):
    """What `AutoModel` loads from an ensemble. `V3FusionPipeline` answers with it.

    Attributes:
        heads: By kind of question, a `Head` for each length of the team's prefix, or one for all.
        novelty, wording: By kind of question, the tests that an image and a question are like the fitted ones.
        stop_gates: By kind of question and members consulted, as "open_1", any `StopGate`.
        fitted_keys, fitted_pictures: Fingerprints of the fitted rows.

    Example:
        >>> model = AutoModel.from_pretrained("my-ensemble")
        >>> model.head("choice", consulted=2).type_name
        'symmetric'
    """

    config: V3FusionConfig
    input_modalities = ("image", "text")

    def __init__(self, config: V3FusionConfig) -> None:
        super().__init__(config)
        self.heads = nn.ModuleDict()
        self.novelty = nn.ModuleDict()
        self.wording = nn.ModuleDict()
        self.stop_gates = nn.ModuleDict()
        for kind in KINDS:
            task = config.task(kind)
            self.heads[kind] = nn.ModuleList(HEAD_TYPES[head["kind"]].from_config(head) for head in task.heads)
            if task.novelty:
                self.novelty[kind] = ImageNovelty.from_config(task.novelty)
            if task.wording:
                self.wording[kind] = WordingNovelty.from_config(task.wording)
            for size, gate in task.stop_gates.items():
                self.stop_gates[f"{kind}_{size}"] = StopGate.from_config(gate)
        self.fitted_pictures = FittedPictures.from_config(config.fitted_pictures or {})
        self.register_buffer("fitted_keys", torch.zeros(config.fitted_rows, dtype=torch.int64))
        # transformers reads a model's device and dtype off a parameter, and unfitted heads have none.
        self.anchor = frozen(torch.zeros(1))
        self.post_init()
        # `post_init` looks only one level down, and would leave an LED head's tied embeddings random after a load.
        self.all_tied_weights_keys = self.get_expanded_tied_weights_keys(all_submodels=True)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> V3FusionModel:
        """A dtype given to `pipeline` is meant for the members; rounding the heads would void their calibration."""
        return super().from_pretrained(*args, **kwargs | {"dtype": torch.float32, "key_mapping": FORMAT_1_KEYS})

    def head(self, kind: Kind, consulted: int) -> Head:
        """The head for the first `consulted` members of the team."""
        heads = list(self.heads[kind].children())
        return heads[min(consulted, len(heads)) - 1]  # type: ignore[return-value]

    def in_distribution(self, kind: Kind, questions: Sequence[Question], outputs: TeamOutputs) -> torch.Tensor:
        """`(rows,)` whether each is like the fitted rows, by every test that was fitted for its kind."""
        tests = [own[kind] for own in (self.wording, self.novelty) if kind in own]
        passed = torch.ones(len(questions), dtype=torch.bool)
        for test in tests:
            passed &= test(questions, outputs)
        return passed

    def stop_confidence(
        self, kind: Kind, questions: Sequence[Question], outputs: TeamOutputs, confidence: torch.Tensor
    ) -> torch.Tensor:
        """`(rows,)` what a stop is applied to: the head's `confidence`, unless a gate was fitted."""
        name = f"{kind}_{len(outputs)}"
        if name not in self.stop_gates:
            return confidence
        return self.stop_gates[name](gate_inputs(questions, outputs, confidence))

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """Write the config, the weights and the code; and the model card, unless the one there has been edited."""
        card = Path(save_directory, "README.md")
        keep_card = card.exists() and not is_unedited(card)
        super().save_pretrained(save_directory, **kwargs | {"save_original_format": False})
        export_code(__file__, save_directory)
        if not keep_card:
            card.write_text(ensemble_card(self.config), encoding="utf-8")


def format_1_key(key: str) -> str:
    """The name that a key of the state dict has in format 1."""
    owned = re.fullmatch(r"(heads\.\w+\.\d+|novelty\.\w+)\.(?!network\.)(.+)", key)
    if owned is None:
        return key
    module, name = owned.groups()
    old_names = {new: old for old, new in FORMAT_1_NAMES.items()}
    return f"{module}.tensors.{old_names.get(name, name)}"


def is_unedited(card: Path) -> bool:
    """Whether the card is the one written for the ensemble beside it, so that replacing it loses nobody's words."""
    if not card.with_name("config.json").exists():
        return False
    settings, _ = V3FusionConfig.get_config_dict(card.parent)
    if settings.get("model_type") != V3FusionConfig.model_type:
        return False
    written = ensemble_card(V3FusionConfig(**settings))
    return card.read_bytes().splitlines() == written.encode().splitlines()

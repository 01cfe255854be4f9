"""An ensemble's fitted numbers. Members are loaded by the pipeline, never stored here."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from transformers import PreTrainedModel

from ..configuration.configuration_v3fusion import KINDS, V3FusionConfig
from ..configuration.ensemble_card import ensemble_card
from ..configuration.remote_code import export_code
from .answer_ranker import AnswerRanker
from .choice_heads import ChoiceHead, PaperMlp, SymmetricHead
from .consensus import ConsensusHead, LikelihoodHead
from .heads import Fitted, Head
from .led_head import LedHead
from .novelty import Novelty, Wording

if TYPE_CHECKING:  # Remote code is found by its imports: this one keeps the pipeline in every saved copy.
    from ..pipelines.pipeline_v3fusion import V3FusionPipeline  # noqa: F401

HEADS: dict[str, type[Head]] = {
    "mean": ChoiceHead,
    "paper_mlp": PaperMlp,
    "symmetric": SymmetricHead,
    "consensus": ConsensusHead,
    "likelihood": LikelihoodHead,
    "ranker": AnswerRanker,
    "led": LedHead,
}


class V3FusionModel(PreTrainedModel):
    """`heads`, `novelty` and `wording` by kind of question, and the fingerprints of the fitted rows."""

    config: V3FusionConfig
    input_modalities = ("image", "text")

    def __init__(self, config: V3FusionConfig) -> None:
        super().__init__(config)
        self.heads, self.novelty, self.wording = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for kind in KINDS:
            track = config.track(kind)
            self.heads[kind] = nn.ModuleList(HEADS[head["kind"]].from_description(**head) for head in track.heads)
            if track.novelty:
                self.novelty[kind] = Novelty.from_description(**track.novelty)
            if track.wording:
                self.wording[kind] = Wording.from_description(**track.wording)
        self.fitted_pictures = Fitted.from_description(**config.fitted_pictures or {})
        self.register_buffer("fitted_keys", torch.zeros(config.fitted_rows, dtype=torch.int64))
        # transformers reads a model's device and dtype off a parameter, and unfitted heads have none.
        self.anchor = nn.Parameter(torch.zeros(1), requires_grad=False)
        self.post_init()
        # `post_init` looks only one level down, and would leave an LED head's tied embeddings random after a load.
        self.all_tied_weights_keys = self.get_expanded_tied_weights_keys(all_submodels=True)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """A dtype given to `pipeline` is meant for the members; rounding the heads would void their calibration."""
        return super().from_pretrained(*args, **kwargs | {"dtype": torch.float32})

    def head(self, kind: str, consulted: int) -> Head:
        """The head for the first `consulted` members of the team."""
        heads: Any = self.heads[kind]
        return heads[min(consulted, len(heads)) - 1]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        card = Path(save_directory, "README.md")
        keep_card = card.exists() and not is_unedited(card)
        super().save_pretrained(save_directory, **kwargs)
        export_code(__file__, save_directory)
        if not keep_card:
            card.write_text(ensemble_card(self.config), encoding="utf-8")


def is_unedited(card: Path) -> bool:
    """Whether the card is the one written for the ensemble beside it, so that replacing it loses nobody's words."""
    if not card.with_name("config.json").exists():
        return False
    settings, _ = V3FusionConfig.get_config_dict(card.parent)
    is_ensemble = settings.get("model_type") == V3FusionConfig.model_type
    return (
        is_ensemble
        and card.read_bytes().splitlines() == ensemble_card(V3FusionConfig(**settings)).encode().splitlines()
    )

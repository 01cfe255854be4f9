import pytest
import torch

from leofusion import V3FusionModel, V3FusionPipeline
from leofusion.fitting.train_choice_heads import CHOICE_HEADS
from leofusion.modeling.choice_heads import ChoiceHead
from leofusion.modeling.heads import frozen
from leofusion.modeling.modeling_v3fusion import HEAD_TYPES
from tests.support.synthetic_records import choice_rows, fitted


class ScaledSum(ChoiceHead):
    type_name = "scaled_sum"

    def __init__(self, direct):
        super().__init__()
        self.direct = frozen(direct)  # a name that format 1 gave to something else

    def forward(self, features):
        return features.ranking(self.direct * features.log_probs.sum(1))


def test_a_head_that_is_added_as_the_docs_say_is_fitted_saved_and_loaded(tmp_path, monkeypatch):
    monkeypatch.setitem(HEAD_TYPES, "scaled_sum", ScaledSum)
    for name in CHOICE_HEADS:
        monkeypatch.setitem(CHOICE_HEADS, name, lambda examples, debias: ScaledSum(torch.tensor([0.7])))
    model = fitted(choice_rows(100))
    model.save_pretrained(tmp_path)
    loaded = V3FusionModel.from_pretrained(tmp_path)
    rows = choice_rows(5, seed=1)
    assert loaded.head("choice", 1).direct.item() == pytest.approx(0.7)
    assert V3FusionPipeline(loaded)(rows) == V3FusionPipeline(model)(rows)


def test_a_value_that_would_be_lost_in_saving_is_refused():
    head = ScaledSum(None)
    head.direct = 0.7
    with pytest.raises(TypeError, match="ScaledSum.direct would not be saved"):
        head.to_config()

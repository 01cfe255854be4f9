import numpy as np
import pytest

from leofusion import V3FusionPipeline
from tests.support.synthetic_records import Scripted, accuracy, as_live, choice_ensemble, choice_rows, with_live_members

ROWS = choice_rows(640, seed=5, embeddings=True)


class Seeing(Scripted):
    def embed(self, questions):
        return [question.row["script"][f"{self.name}::embedding"] for question in questions]


def test_later_members_hear_only_the_open_questions_and_in_few_calls():
    members = {name: Seeing(name) for name in ("ace", "bee", "cat")}
    results = with_live_members(choice_ensemble(), members)([as_live(row) for row in ROWS])
    assert results == V3FusionPipeline(choice_ensemble())(ROWS)
    for name, member in members.items():
        assert sum(member.calls) == sum(name in result["members"] for result in results)
    assert sum(members["ace"].calls) == 640 > sum(members["bee"].calls) > 1.5 * sum(members["cat"].calls)
    assert np.mean(members["bee"].calls) >= 8
    assert all((result["uncertainty"] is None) == (len(result["members"]) == 1) for result in results)


def test_the_default_costs_no_accuracy_and_a_budget_is_kept():
    model, rows = choice_ensemble(), choice_rows(3000, seed=1, embeddings=True)
    vqa = V3FusionPipeline(model)
    assert accuracy(model, rows) > accuracy(model, rows, cascade=False) - 0.005
    assert {len(result["members"]) for result in vqa(ROWS, cascade=False)} == {3}
    assert 1 < np.mean([len(result["members"]) for result in vqa(rows, budget=1.3)]) <= 1.3 + 0.05
    with pytest.raises(ValueError, match="cheapest policy costs 1"):
        vqa(ROWS, budget=0.5)


@pytest.mark.parametrize("embedding", [[9.0] * 12, None])
def test_an_unfamiliar_image_hears_everyone_and_is_never_verified(embedding):
    vqa = V3FusionPipeline(choice_ensemble())
    assert np.mean([result["verified"] for result in vqa(ROWS)]) > 0.9
    results = vqa([row | {"ace::embedding": embedding} for row in ROWS])
    assert not any(result["verified"] for result in results)
    assert {len(result["members"]) for result in results} == {3}

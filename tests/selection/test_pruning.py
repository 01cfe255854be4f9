import pytest
import torch

from leofusion.selection.fitness import TeamFitness
from leofusion.selection.pruning import FLAT_GENERATIONS, prune
from tests.support.synthetic_records import choice_rows, record_set_of

NINE = {f"m{number}": 0.6 + 0.15 * number for number in range(9)}


@pytest.mark.parametrize("fitness", ["focal", "appendix"])
def test_the_genetic_search_reaches_the_brute_force_optimum(fitness):
    scores = TeamFitness(record_set_of(choice_rows(150, skills=NINE, embeddings=True)))
    (exact, brute), (found, genetic) = (prune(scores, fitness, 5, search) for search in ("brute", "genetic"))
    assert found == exact
    assert genetic["generations"] >= FLAT_GENERATIONS
    assert (brute["search"], genetic["search"]) == ("brute", "genetic")
    assert brute["fitness"] == pytest.approx(sum(w * brute["scores"][term] for term, w in brute["weights"].items()))
    assert "focal_cka" in brute["weights"]
    assert brute["dropped"].keys() == NINE.keys() - set(exact)


def test_twins_are_not_teamed_and_missing_embeddings_are_noted():
    rows = [row | {"twin": row["ace"]} for row in choice_rows(200, skills={"ace": 1.5, "bee": 1.5})]
    team, account = prune(TeamFitness(record_set_of(rows)), "focal", 3)
    assert len(team) == 2
    assert "bee" in team
    assert account["weights"] == {"focal_diversity": 1.0}
    assert "Focal-CKA was not used" in account["note"]


def test_long_answers_fail_by_the_words_that_they_miss():
    rows = [{"question": "What now?", "answer": "stop at red light", "one": "Stop now.", "two": "red light ahead"}]
    failures = TeamFitness(record_set_of(rows, ["one", "two"], "token_f1")).failures
    assert torch.equal(failures, torch.tensor([[0.0, 1], [1, 1], [1, 0], [1, 0]]))


def test_an_unknown_fitness_is_named():
    with pytest.raises(ValueError, match="Unknown fitness 'kapa'"):
        prune(TeamFitness(record_set_of(choice_rows(10))), "kapa", 3)

"""The recipes by name, and which of its own the default one takes."""

from collections.abc import Callable

from ..data.splits import MIN_GROUPS, count_groups
from ..evaluation.intervals import clearly_loses
from ..records.record_set import RecordSet
from .cross_fitting import log_losses
from .look_alikes import with_bursts_as_groups
from .recipe import FitSettings, FittedTeam
from .recipe_choice import ChoiceSearch
from .recipe_open import open_recipe
from .recipe_paper import paper_recipe
from .recipe_pooling import pooling_recipe
from .recipe_probes import ProbeSearch, can_probe
from .recipe_values import has_fields, value_recipe


def default_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    """Probes where they can be had, unless members that read the question do as well without them."""
    if records.kind == "open":
        return value_recipe(records, settings) if has_fields(records) else open_recipe(records, settings)
    if not can_probe(records):
        return ChoiceSearch(records, settings).fit()
    in_bursts = with_bursts_as_groups(records)
    probes = ProbeSearch(in_bursts if count_groups(in_bursts.groups) >= MIN_GROUPS else records, settings).fit()
    readers = [name for name in records.names if not settings.pool[name].encoder]
    if not readers or (settings.max_cost is not None and records.take(names=readers).costs.min() > settings.max_cost):
        return probes
    plain = ChoiceSearch(records.take(names=readers), settings).fit()
    plain.log["dropped"] |= {name: "probes did no better" for name in records.names if name not in readers}
    with_probes, without = (log_losses(team.out_of_fold.values[len(team.names)], records) for team in (probes, plain))
    return probes if clearly_loses(with_probes, without, records.groups) else plain


RECIPES: dict[str, Callable[[RecordSet, FitSettings], FittedTeam]] = {
    "default": default_recipe,
    "pooling": pooling_recipe,
    "paper": paper_recipe,
}

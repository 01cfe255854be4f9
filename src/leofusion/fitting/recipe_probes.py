"""The default recipe where options recur and members give features: probes, on the team that is worth its cost."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..calibration.out_of_fold import top_scores
from ..configuration.manifest import Candidate, SearchLog
from ..data.splits import stratified_folds
from ..evaluation.classes import Classes
from ..evaluation.intervals import clearly_loses
from ..processing.prompts import are_names
from ..records.record_set import RecordSet
from ..selection.fitness import TeamFitness
from ..selection.pruning import prune
from .cross_fitting import CrossFit, Trainer, log_losses, team_for_the_cost
from .recipe import DEFAULT_TEAM_LIMIT, FitSettings, FittedTeam
from .train_choice_heads import Examples
from .train_probes import ProbeTrainer, class_keys_of, has_embeddings

FOLDS = 10  # a class may have only a few rows, of which a fold should take little
MANY_ROWS = 3000  # from which three folds do, as each holds its own copy of the features
RECURRING_SHARE = 0.5  # of the rows


def can_probe(records: RecordSet) -> bool:
    if records.kind != "choice" or not any(map(has_embeddings, records.choice_features.embeddings)):
        return False
    classes = Classes.of(records.rows, np.arange(len(records)))
    recurs = np.mean(classes.labels(records.rows) != "") >= RECURRING_SHARE
    return bool(recurs) and len(class_keys_of(records.choice_features)) > 1


class ProbeSearch:
    """Members are positions in `records.names`."""

    def __init__(self, records: RecordSet, settings: FitSettings) -> None:
        self.records = records
        self.settings = settings
        self.examples = Examples.of(records)
        self.limit = min(settings.max_members or DEFAULT_TEAM_LIMIT, len(records.names))
        encoders = [name for name, member in settings.pool.items() if member.encoder]
        self.readers = [member for member, name in enumerate(records.names) if name not in encoders]
        self.are_names = all(map(are_names, {tuple(question.options) for question in records.questions}))
        self.trainers: dict[bytes, ProbeTrainer] = {}
        count = FOLDS if len(records) <= MANY_ROWS else 3
        folds = stratified_folds(records.groups, records.label_keys, settings.seed, count)
        self.kept = {rows.tobytes() for rows in (np.arange(len(records)), *(fold.train for fold in folds))}
        self.cross_fit = CrossFit(records, folds, self._trainer_on)

    def fit(self) -> FittedTeam:
        names = self.records.names
        cross_fit = self.cross_fit
        alone = [self._scores([[member]] * len(cross_fit.folds)) for member in range(len(names))]
        methods = {"cost": self._by_cost}
        if self.limit > 2 and self.settings.max_cost is None and not self.settings.teacher:
            methods["focal"] = self._by_diversity
        teams = {method: [pick(fold.train) for fold in cross_fit.folds] for method, pick in methods.items()}
        scores = {method: self._scores(own) for method, own in teams.items()}
        loses = "focal" in scores and clearly_loses(scores["cost"], scores["focal"], self.records.groups)
        method = "focal" if loses else "cost"
        team = methods[method](np.arange(len(self.records)))
        log = SearchLog(
            search="teams under linear probes, by cost and by focal diversity, compared by grouped cross-validation",
            chosen={"team": method, "size": len(team), "head": "probe"},
            candidates=[self._candidate(method, own) for method, own in teams.items()],
            dropped={
                name: f"with a probe it scores {100 * alone[member].mean():.1f} alone, and adds too little for its cost"
                for member, name in enumerate(names)
                if member not in team
            },
        )
        fitted = cross_fit.fitted(team, teams[method], log, self.settings.seed)
        return replace(fitted, probed=dict(zip(names, alone, strict=True)))

    def _probes_on(self, rows: NDArray) -> ProbeTrainer:
        """Those of the learning curve are used once, and not kept."""
        key = rows.tobytes()
        probes = self.trainers.get(key) or ProbeTrainer(self.examples.take(rows), self.readers, self.are_names)
        if key in self.kept:
            self.trainers[key] = probes
        return probes

    def _trainer_on(self, rows: NDArray) -> Trainer:
        probes = self._probes_on(rows)
        return lambda team: (probes.head(team), None)

    def _by_cost(self, rows: NDArray) -> list[int]:
        return team_for_the_cost(self.records, rows, self._probes_on(rows).held_out, self.settings, self.limit)

    def _by_diversity(self, rows: NDArray) -> list[int]:
        """A member fails where its own probe does. The cheapest goes first."""
        records = self.records.take(rows)
        values = [self._probes_on(rows).held_out(frozenset([member])) for member in range(len(records.names))]
        scores = np.stack([top_scores(own, self.records.option_scores[rows]) for own in values], axis=1)
        names, _ = prune(TeamFitness(records, scores), self.settings.fitness or "focal", self.limit)
        return sorted(map(records.names.index, names), key=records.costs.__getitem__)

    def _scores(self, team_by_fold: list[list[int]]) -> NDArray:
        return top_scores(self.cross_fit.values(team_by_fold), self.records.option_scores)

    def _candidate(self, method: str, team_by_fold: list[list[int]]) -> Candidate:
        log_loss = float(log_losses(self.cross_fit.values(team_by_fold), self.records).mean())
        accuracy = float(self._scores(team_by_fold).mean())
        return {"team": method, "head": "probe", "log_loss": log_loss, "accuracy": accuracy}

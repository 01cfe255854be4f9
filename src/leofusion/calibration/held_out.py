"""The figures that the manifest keeps of the held-out rows."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy, TaskConfig
from ..configuration.manifest import HeldOutFigures, PolicyFigures
from ..data.splits import count_groups
from ..evaluation.comparison import compare, verification
from ..evaluation.intervals import share
from ..records.baselines import rival_scores
from ..records.record_set import RecordSet
from .outcomes import Outcomes


def held_out_figures(
    task: TaskConfig,
    test: RecordSet,
    outcomes: Outcomes,
    best: str,
    unverified: str | None,
    baselines: Mapping[str, NDArray] | None = None,
) -> HeldOutFigures:
    """`best` is a member that was picked on other rows, so that the gain over it is an honest one.

    With a teacher, the verified rows are those that the team answers without it.
    """
    costs = test.take(names=task.members).costs

    def figures_of(policy: Policy) -> PolicyFigures:
        scores = outcomes.under(policy, outcomes.scores)
        sizes = outcomes.consulted(policy)
        verified = outcomes.verified(task, policy)
        is_taught = ~verified & bool(task.teacher)
        cost = float(np.mean(costs.cumsum()[sizes - 1] + is_taught * costs[-1]))
        return {
            "score": share(answer_scores(policy), test.groups),
            "members_consulted": float(np.mean(sizes + is_taught)),
            "cost": cost / float(costs.mean()),
            "mean_cost": cost,
            **verification(verified, scores, test.groups),
        }

    def answer_scores(policy: Policy) -> NDArray:
        scores = outcomes.under(policy, outcomes.scores)
        return np.where(outcomes.verified(task, policy), scores, 1.0) if task.teacher else scores

    policies = [figures_of(policy) for policy in task.policies]
    rivals = rival_scores(test)
    rivals.baselines = {**rivals.baselines, **(baselines or {})}
    return {
        "rows": len(test),
        "groups": count_groups(test.groups),
        "best_member": best,
        **policies[task.default_policy],
        "unverified": unverified,
        **compare(answer_scores(task.policy()), rivals, test.groups),
        "policies": policies,
    }

"""The figures that the manifest keeps of the held-out rows."""

from ..configuration.configuration_v3fusion import Policy, TaskConfig
from ..configuration.manifest import HeldOutFigures, PolicyFigures
from ..data.splits import count_groups
from ..evaluation.comparison import compare, verification
from ..evaluation.intervals import share
from ..records.baselines import rival_scores
from ..records.record_set import RecordSet
from .outcomes import Outcomes


def held_out_figures(
    task: TaskConfig, test: RecordSet, outcomes: Outcomes, best: str, unverified: str | None
) -> HeldOutFigures:
    """`best` is a member that was picked on other rows, so that the gain over it is an honest one."""
    costs = test.take(names=task.team).costs

    def figures_of(policy: Policy) -> PolicyFigures:
        scores = outcomes.under(policy, outcomes.scores)
        sizes = outcomes.consulted(policy)
        return {
            "score": share(scores, test.groups),
            "members_consulted": float(sizes.mean()),
            "cost": float(costs.cumsum()[sizes - 1].mean() / costs.mean()),
            **verification(outcomes.verified(task, policy), scores, test.groups),
        }

    policies = [figures_of(policy) for policy in task.policies]
    default_scores = outcomes.under(task.policy(), outcomes.scores)
    return {
        "rows": len(test),
        "groups": count_groups(test.groups),
        "best_member": best,
        **policies[task.default_policy],
        "unverified": unverified,
        **compare(default_scores, rival_scores(test), test.groups),
        "policies": policies,
    }

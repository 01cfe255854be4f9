"""Keeps a run's paid requests, those under way included, within a limit."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Condition

from ..configuration.configuration_v3fusion import MemberConfig
from ..processing.member_outputs import Usage

MARGIN = 1.1  # on the most tokens that a member's requests have been billed for, against our guess
TELLING_TOKENS = 51  # a request that is guessed to have fewer is no question, and says nothing of those
LONG_RUN = 50  # rows, from which an estimate is logged

logger = logging.getLogger("leofusion")


class SpendLimitError(ValueError):
    """One more request could cost more than is left."""


@dataclass
class Bill:
    """What a request is billed for. It is `None` until a reply says so."""

    usage: Usage | None = None
    is_answered: bool = False


class Ledger:
    """A request sets aside the most that it can cost, and gets the rest back with its reply.

    Servers count an image's tokens in ways of their own. So a member's first request goes alone, and shows how far
    our guess is off.

    Attributes:
        rows: How many are to be answered, for the estimate.
    """

    def __init__(self, limit: float | None = None) -> None:
        if limit is not None and not limit > 0:
            raise ValueError(f"max_spend is an amount of money above 0, not {limit}.")
        self.limit = limit
        self.spent = 0.0
        self.rows = 0
        self.is_exhausted = False
        self._under_way: list[float] = []
        self._billed_per_guessed: dict[str, float] = {}
        self._changed = Condition()

    def __reduce__(self) -> tuple[type, tuple[float | None]]:
        return type(self), (self.limit,)

    @contextmanager
    def paying(self, member: MemberConfig, guess: Usage) -> Iterator[Bill]:
        """`guess` has our count of the request's tokens, and the most that the reply may have."""
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way or self._may_join(member, guess))
            most = self._most(member, guess)
            if not self._fits(most):
                self.is_exhausted = True
                raise SpendLimitError("one more request could pass max_spend")
            self._under_way.append(most)
        bill = Bill()
        try:
            yield bill
        finally:
            with self._changed:
                self._under_way.remove(most)
                self._settle(member, guess, bill, most)
                self._changed.notify_all()

    def stop(self) -> SpendLimitError:
        """What to end a run with, once the ledger `is_exhausted`."""
        self.is_exhausted = False
        return SpendLimitError(
            f"Stopped at {self.spent:.4g} of the {self.limit:g} that max_spend allows. Finished rows are kept; "
            "run it again to go on."
        )

    def _most(self, member: MemberConfig, guess: Usage) -> float:
        scale = MARGIN * self._billed_per_guessed.get(member.name, 1)
        return member.cost_of(scale * guess.input_tokens, guess.output_tokens) or 0.0

    def _fits(self, cost: float) -> bool:
        return self.spent + sum(self._under_way) + cost <= (self.limit or math.inf)

    def _may_join(self, member: MemberConfig, guess: Usage) -> bool:
        if self.limit is None:
            return True
        return member.name in self._billed_per_guessed and self._fits(self._most(member, guess))

    def _settle(self, member: MemberConfig, guess: Usage, bill: Bill, most: float) -> None:
        """A reply that does not count its tokens is taken to have cost the most that it could."""
        if not bill.is_answered:
            return
        cost = most if bill.usage is None else member.cost_of(*bill.usage) or 0.0
        self.spent += cost
        if guess.input_tokens < TELLING_TOKENS:
            return
        if member.name not in self._billed_per_guessed and self.rows >= LONG_RUN and cost:
            message = "%s: by its first reply, about %.3g if it is asked all %s rows."
            logger.warning(message, member.name, cost * self.rows, f"{self.rows:,}")
        ratio = (bill.usage or guess).input_tokens / guess.input_tokens
        self._billed_per_guessed[member.name] = max(ratio, self._billed_per_guessed.get(member.name, 0))

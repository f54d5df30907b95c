"""Hold one call to its caps: reserve the worst before each request to a model, and settle on the bill after it."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.caps.allowances import Allowance, Caller, allowances
from ctxbudget.budget.caps.charges import FREE, Bound, Charge, Estimate, may_have_run
from ctxbudget.budget.effects import Job, Reservation, Reserve, Settle
from ctxbudget.budget.store.counters import Balance, Claim
from ctxbudget.config.budget import Budget
from ctxbudget.core.errors import CapReached, InvalidBudget, StoreUnavailable
from ctxbudget.ledger.cap_use import CapUse

logger = logging.getLogger("ctxbudget")

_STORE_IS_DOWN = "The store does not answer, so caps cannot be checked. To send calls anyway, set `fail_open`."


class _Open(NamedTuple):
    reservation: Reservation
    allowances: tuple[Allowance, ...]


@dataclass
class Meter:
    """It has at most one reservation open. With no caps, it does nothing.

    Attributes:
        events: Those of the call, which it adds to.
        uses: Each allowance, as it last stood.
        stop: What refused the call or, in `observe` mode, would have.
        estimate: That of the request for which it last reserved.
        charged: The claims that it last settled, each with its whole charge.
    """

    caller: Caller
    events: list[str]
    uses: tuple[CapUse, ...] = ()
    stop: CapReached | StoreUnavailable | None = None
    estimate: Estimate | Bound | None = None
    charged: Sequence[Claim] = ()
    _reserved_at: float = 0
    _open: list[_Open] = field(default_factory=list)  # `pop` is atomic, and a call can be ended from any thread.

    @property
    def is_open(self) -> bool:
        """Whether there is a reservation to settle."""
        return bool(self._open)

    def reopen(self, charged: Sequence[Claim]) -> None:
        """Take up what another call has `charged`, so that `settle` corrects it."""
        claims = tuple(claim._replace(hold=0) for claim in charged)
        drawn_on = tuple(Allowance.named(claim.counter) for claim in claims)
        self._open = [_Open(Reservation(os.urandom(8).hex(), claims), drawn_on)]

    def reserve(self, budget: Budget, estimate: Estimate | Bound | None, beside: Charge = FREE) -> Job[None]:
        """Set aside the worst that a request can spend.

        Args:
            estimate: None where nothing is known until afterwards.
            beside: What has to be left for a request that follows.

        Raises:
            CapReached, StoreUnavailable: Nothing was reserved.
            InvalidBudget: There is a cap on cost, and the model has no price.
        """
        if not budget.caps:
            return
        least, worst = (estimate.least, estimate.worst) if estimate else (FREE, FREE)
        limits, enforces = allowances(budget.caps, self.caller), budget.mode != "observe"
        if not limits:
            return
        if estimate and worst.cost is None and any(each.unit == "cost" for each in limits):
            if enforces:
                raise InvalidBudget(
                    f"caps: the price of {estimate.model!r} is not known, on this server and with this request's "
                    "tier and fallbacks. Give its `prices` under `models`."
                )
            self.events.append("cap_unpriced")
        claims = tuple(
            each.claim(grant, least.of(each.unit), worst.of(each.unit) + beside.of(each.unit))
            for each, grant in limits.items()
        )
        before = yield Reserve(reservation := Reservation(os.urandom(8).hex(), claims), enforces)
        if before is None:
            if not budget.fail_open:
                self.refuse_unless_observing(budget, StoreUnavailable(_STORE_IS_DOWN))
            self.events.append("caps_not_checked")
            # Nothing has been charged yet, so the settlement is for the whole bill.
            reservation = Reservation(reservation.name, tuple(claim._replace(charge=0) for claim in claims))
        else:
            self._judge(budget, list(zip(limits, claims, before, strict=True)))
        self.estimate, self._open = estimate, [_Open(reservation, tuple(limits))]
        self._reserved_at = time.monotonic()

    def settle(self, charge: Charge) -> Job[None]:
        """Put what a request did spend in the place of its reservation, unless that has been done."""
        try:
            reservation, drawn_on = self._open.pop()
        except IndexError:
            return
        self.charged = [
            claim._replace(charge=each.whole(charge.of(each.unit)))
            for each, claim in zip(drawn_on, reservation.claims, strict=True)
        ]
        corrections = [
            new._replace(charge=new.charge - old.charge)
            for new, old in zip(self.charged, reservation.claims, strict=True)
        ]
        after = yield Settle(reservation.name, corrections)
        if after is None:
            return
        self.uses = tuple(map(Allowance.use, drawn_on, after))
        for use, balance in zip(self.uses, after, strict=True):
            if balance.warns:
                self.events += [each for each in ("cap_warning", f"cap_warning: {use.name}") if each not in self.events]
                logger.warning("A cap is nearly reached: %s.", _state(use))

    def settle_failure(self, error: BaseException) -> Job[None]:
        """Settle a request that got an error in the place of a reply."""
        yield from self.settle(self.estimate.worst if self.estimate and self.is_charged_for(error) else FREE)

    def is_charged_for(self, error: BaseException) -> bool:
        """Whether the request for which it last reserved may be billed, though it ended in this error."""
        return may_have_run(error, time.monotonic() - self._reserved_at)

    def refuse_unless_observing(self, budget: Budget, error: CapReached | StoreUnavailable) -> None:
        """Raise an error or, in `observe` mode, only note it."""
        if budget.mode != "observe":
            raise error
        self.stop = self.stop or error

    def _judge(self, budget: Budget, found: list[tuple[Allowance, Claim, Balance]]) -> None:
        """Refuse the request if a claim did not fit. Of several caps, the one that resets last is named."""
        if over := [(each, claim, before) for each, claim, before in found if not before.allows(claim)]:
            self.uses = tuple(each.use(before._replace(limit=claim.limit)) for each, claim, before in found)
            each, claim, before = max(over, key=lambda one: one[0].resets or float("inf"))
            needed = each.use(Balance(claim.charge + claim.hold, 0, 0)).spent
            self.refuse_unless_observing(budget, _reached(each.use(before._replace(limit=claim.limit)), needed))
        self.uses = tuple(
            each.use(Balance(before.spent + claim.charge, before.held + claim.hold, claim.limit))
            for each, claim, before in found
        )


def _state(use: CapUse) -> str:
    return f"{use.name} stands at {use.written(use.spent)} of {use.written(use.limit)}, for {use.whose}"


def _reached(use: CapUse, needed: Decimal | int) -> CapReached:
    """Its words are none of those by which agents know an overflow or a rate limit, and so compact or retry."""
    sentences = [f"A cap is reached: {_state(use)}."]
    if use.unit != "calls":
        others = f", beside {use.written(use.reserved)} reserved for calls under way" if use.reserved else ""
        sentences.append(f"This call could take {use.written(needed)}{others}.")
    if needed > use.limit > 0:
        sentences.append("That alone is above the cap: raise it, send less, or set a lower maximum for the reply.")
    sentences.append(f"It resets at {use.resets:%Y-%m-%d %H:%M} UTC." if use.resets else "It never resets.")
    return CapReached(" ".join(sentences), use.name, use.spent, use.limit, use.resets)

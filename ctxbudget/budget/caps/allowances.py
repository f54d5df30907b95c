"""Which counters a call draws on. A cap has one for each owner, period and unit."""

import hashlib
import itertools
import json
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from ctxbudget.budget.store.counters import Balance, Claim
from ctxbudget.config.caps import PER_KEY, Cap, Period, Unit
from ctxbudget.ledger.cap_use import CapUse

_DOLLAR = 10**9
"""Counters hold whole numbers, so money is counted in billionths."""
_KEPT_AFTER_RESET = 24 * 3600
"""Seconds, for the calls that began before it."""
_IDLE_CONVERSATION = 30 * 24 * 3600
"""Seconds without a call after which a conversation has ended, and its counters are forgotten."""
WARNING_SHARE = 0.8
"""The share of what can be spent before a call like this one is refused, at which a cap warns."""
_FINGERPRINT_DIGITS = 12
OF_A_CONVERSATION = ("conversation", "session")
"""The tags whose values are only unique within a tenant and a key."""
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass(frozen=True)
class Caller:
    """Whose call it is.

    Attributes:
        keys: The `key_fingerprints` of the credentials that it carries.
        bound: The tags that it could not choose. It shares no allowance for another tag with a caller who has others.
        conversation: The client's own id for its conversation, or a guess at one. It stands in for the tag.
        is_guess: Unrelated conversations may have that too, as when they open alike.
        converses: False for a call that is part of a conversation only if a tag says so, such as an embedding.
    """

    tags: Mapping[str, str]
    keys: tuple[str, ...] = ()
    bound: Mapping[str, str] = field(default_factory=dict)
    conversation: str | None = None
    is_guess: bool = False
    converses: bool = True


def key_fingerprints(*credentials: object) -> tuple[str, ...]:
    """What stands for each credential in the store and the log: the start of its SHA-256."""
    hashes = (hashlib.sha256(each.encode(errors="replace")) for each in credentials if each and isinstance(each, str))
    return tuple(sorted({each.hexdigest()[:_FINGERPRINT_DIGITS] for each in hashes}))


def keys_in_headers(headers: Iterable[tuple[str, object]]) -> list[str]:
    """The credentials among some headers, without a scheme such as `Bearer`."""
    given = (value for name, value in headers if name.lower() in _KEY_HEADERS and isinstance(value, str))
    return [word for value in given for word in value.split()[-1:]]


def api_keys(headers: Mapping[str, object], own: Mapping[str, object]) -> tuple[str, ...]:
    """The fingerprints for an SDK's call, given the headers that the app adds and the SDK's `own` for its credential.

    The app's header takes the place of the SDK's of the same name. One of another name is a gateway's, which many API
    keys share, and counts only if the client has no key.
    """
    added = {name.lower(): value for name, value in headers.items()}
    sent = [(name, added.get(name.lower(), value)) for name, value in own.items() if value]
    return key_fingerprints(*(keys_in_headers(sent) or keys_in_headers(added.items())))


class Allowance(NamedTuple):
    """One counter. The fields are those of `CapUse`, with `resets` in Unix time. They are its name in the store.

    Attributes:
        since_0_3: The owner is a conversation within its tenant and key, which no counter of release 0.2 was.
    """

    unit: Unit
    per: str | None
    period: Period | None
    owner: tuple[tuple[str, str | None], ...]
    resets: int | None
    since_0_3: bool = False

    @property
    def name(self) -> str:
        """It has no limit in it, so to change a limit forgets nothing."""
        return json.dumps(self if self.since_0_3 else self[:-1], separators=(",", ":"))

    @staticmethod
    def named(name: str) -> "Allowance":
        """The reverse of `name`."""
        unit, per, period, owner, *rest = json.loads(name)
        return Allowance(unit, per, period, tuple(map(tuple, owner)), *rest)

    def whole(self, amount: Decimal | int) -> int:
        """An amount as the counter holds it."""
        return math.ceil(amount * _DOLLAR) if self.unit == "cost" else int(amount)

    def claim(self, grant: "Grant", least: Decimal | int, worst: Decimal | int) -> Claim:
        """That of a call which spends between these amounts."""
        limit, charge, most = self.whole(grant.limit), self.whole(least), self.whole(worst)
        expires = self.resets and self.resets + _KEPT_AFTER_RESET
        if self.per in OF_A_CONVERSATION and not expires:
            expires = int(time.time()) + _IDLE_CONVERSATION
        warns_from = math.floor(WARNING_SHARE * (limit - most)) + 1
        return Claim(self.name, limit, expires, charge, max(most - charge, 0), warns_from, grant.formerly)

    def use(self, balance: Balance) -> CapUse:
        """A balance as people see it."""
        amounts = balance.limit, max(balance.spent, 0), balance.held
        limit, spent, held = (Decimal(each) / _DOLLAR if self.unit == "cost" else each for each in amounts)
        resets = datetime.fromtimestamp(self.resets, UTC) if self.resets else None
        return CapUse(self.unit, self.per, self.period, dict(self.owner), limit, spent, held, resets)


class Grant(NamedTuple):
    """The limit of an allowance, and the name under which release 0.2 counted it if that was another."""

    limit: Decimal | int
    formerly: str = ""


def allowances(caps: Sequence[Cap], caller: Caller) -> dict[Allowance, Grant]:
    """Those that a call draws on now."""
    found: dict[Allowance, Grant] = {}
    for cap in caps:
        resets = _reset(cap)
        for owner, (unit, limit) in itertools.product(_owners(cap, caller), cap.limits.items()):
            each, formerly = Allowance(unit, cap.per, cap.period, tuple(sorted(owner.items())), resets), ""
            if cap.per in OF_A_CONVERSATION:
                formerly = each.name if cap.per in caller.tags else ""
                each = _of_one_conversation(each, cap, caller)
            if each not in found or limit < found[each].limit:
                found[each] = Grant(limit, formerly)
    return found


def _reset(cap: Cap) -> int | None:
    return int(end.timestamp()) if (end := cap.next_reset(time.time())) else None


def _of_one_conversation(allowance: Allowance, cap: Cap, caller: Caller) -> Allowance:
    """What unrelated conversations may share resets each day, so that they cannot use it up for good."""
    owner, per = dict(allowance.owner), cap.per or ""
    owner |= {"tenant": caller.tags["tenant"]} if "tenant" in caller.tags else {}
    owner |= {PER_KEY: "+".join(caller.keys)} if caller.keys else {}
    if per not in caller.tags:
        owner[per] = caller.conversation
        if (caller.is_guess or not caller.conversation) and cap.period not in ("hour", "day"):
            allowance = allowance._replace(resets=_reset(cap.model_copy(update={"period": "day"})))
    return allowance._replace(owner=tuple(sorted(owner.items())), since_0_3=True)


def _owners(cap: Cap, caller: Caller) -> Iterator[Mapping[str, str | None]]:
    if cap.per is None:
        yield {}
    elif cap.per == PER_KEY:  # Each counts, or a caller could hide its real key behind a made-up one.
        yield from ({**cap.within, PER_KEY: key} for key in caller.keys or (None,))
    elif caller.converses or cap.per in caller.tags or cap.per not in OF_A_CONVERSATION:
        # A tenant who chooses its own ids must not be able to use up another tenant's.
        apart = {} if cap.per in caller.bound or cap.per in cap.within else caller.bound
        yield {**apart, **cap.within, cap.per: caller.tags.get(cap.per)}

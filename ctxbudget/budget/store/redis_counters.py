"""`Counters` in Redis.

A counter is a hash of `spent`, `held`, `limit` and `warned_at`. Beside it, a sorted set has its holds, each as
"AMOUNT:RESERVATION" under the time at which it lapses.
"""

import contextlib
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import redis

from ctxbudget.budget.store.counters import HOLD_SECONDS, WARNING_SHARE, Balance, Claim
from ctxbudget.budget.store.keys import PREFIX
from ctxbudget.core.backoff import Backoff

_COUNTER, _HOLDS, _RESERVED, _SETTLED = (f"{PREFIX}{kind}:" for kind in ("counter", "holds", "reserved", "settled"))
_MARK_SECONDS = 900
"""Redis may run a script whose answer we no longer wait for. So for this long it marks each reservation and settlement:
the first can then be cancelled, and the second sent again, whether or not it ran."""
_MOST_IN_DOUBT = 10_000

# Amounts stay strings on their way to Redis, as Lua would write a large one with an exponent.
_COMMON = """
local name, now, enforces = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local claims = {}
for i = 1, (#KEYS - 1) / 2 do
    local limit, expires, charge, hold = unpack(ARGV, 4 * i, 4 * i + 3)
    claims[i] = {counter = KEYS[2 * i], holds = KEYS[2 * i + 1], limit = limit, expires = expires, charge = charge,
                 hold = hold, member = hold .. ':' .. name}
end
local function release(claim, member)
    if redis.call('ZREM', claim.holds, member) == 1 then
        redis.call('HINCRBY', claim.counter, 'held', '-' .. string.match(member, '^%d+'))
    end
end
local function balance(claim)
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', claim.holds, '-inf', now)) do release(claim, member) end
    local spent, held = unpack(redis.call('HMGET', claim.counter, 'spent', 'held'))
    return {spent or '0', held or '0', claim.limit}
end
local function charge(claim)
    redis.call('HINCRBY', claim.counter, 'spent', claim.charge)
    redis.call('HSET', claim.counter, 'limit', claim.limit)
    if claim.expires ~= '' then
        redis.call('EXPIRE', claim.counter, math.ceil(claim.expires - now))
        redis.call('EXPIRE', claim.holds, math.ceil(claim.expires - now))
    end
end
local balances = {}
"""
_RESERVE = f"""{_COMMON}
local fits = true
for i, claim in ipairs(claims) do
    balances[i] = balance(claim)
    fits = fits and balances[i][1] + balances[i][2] + claim.charge + claim.hold <= tonumber(claim.limit)
end
if enforces and not fits then return balances end
if not redis.call('SET', KEYS[1], 'made', 'NX', 'EX', {_MARK_SECONDS}) then return balances end
for _, claim in ipairs(claims) do
    if claim.hold ~= '0' then
        redis.call('ZADD', claim.holds, now + {HOLD_SECONDS}, claim.member)
        redis.call('HINCRBY', claim.counter, 'held', claim.hold)
    end
    charge(claim)
end
return balances
"""
_CANCEL = f"""{_COMMON}
if redis.call('SET', KEYS[1], 'cancelled', 'EX', {_MARK_SECONDS}, 'GET') ~= 'made' then return balances end
for _, claim in ipairs(claims) do
    charge(claim)
    release(claim, claim.member)
end
return balances
"""
_SETTLE = f"""{_COMMON}
local is_new = redis.call('SET', KEYS[1], '', 'NX', 'EX', {_MARK_SECONDS})
for i, claim in ipairs(claims) do
    if is_new then charge(claim) end
    release(claim, claim.member)
    balances[i] = balance(claim)
    if tonumber(balances[i][1]) >= claim.limit * {WARNING_SHARE}
        and redis.call('HGET', claim.counter, 'warned_at') ~= claim.limit then
        redis.call('HSET', claim.counter, 'warned_at', claim.limit)
        balances[i][4] = 1
    end
end
return balances
"""


class RedisCounters:
    """Each operation is one script, which Redis runs alone."""

    is_lasting = True

    def __init__(self, client: Any) -> None:
        self._redis, self._after_timeout = client, Backoff(1, 4, grace=1)
        self._reserve, self._cancel, self._settle = map(client.register_script, (_RESERVE, _CANCEL, _SETTLE))
        self._in_doubt: deque[tuple[str, list[Claim]]] = deque(maxlen=_MOST_IN_DOUBT)

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        self.catch_up()
        try:
            return self._run(self._reserve, _RESERVED, name, claims, enforces=enforces)
        except (redis.TimeoutError, redis.ConnectionError):
            self._in_doubt.append((name, [claim._replace(charge=-claim.charge) for claim in claims]))
            raise

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance]:
        return self._run(self._settle, _SETTLED, name, claims)

    def catch_up(self) -> None:
        for refund in self._in_doubt.copy():
            self._run(self._cancel, _RESERVED, *refund)
            with contextlib.suppress(ValueError):  # Another thread has done the same.
                self._in_doubt.remove(refund)

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        for claim in claims:
            self._redis.zadd(_HOLDS + claim.counter, {f"{claim.hold}:{name}": time.time() + HOLD_SECONDS}, xx=True)

    def balances(self) -> dict[str, Balance]:
        names = list({key.decode().removeprefix(_COUNTER) for key in self._redis.scan_iter(f"{_COUNTER}*", 1000)})
        pipeline = self._redis.pipeline(transaction=False)
        for name in names:
            pipeline.hmget(_COUNTER + name, "spent", "limit").zrangebyscore(_HOLDS + name, time.time(), "+inf")
        replies = pipeline.execute()
        return {
            name: Balance(int(spent), sum(int(hold.partition(b":")[0]) for hold in holds), int(limit))
            for name, (spent, limit), holds in zip(names, replies[::2], replies[1::2], strict=True)
            if limit
        }

    def check(self) -> None:
        self._run(
            self._redis.register_script("redis.call('SET', KEYS[1], '', 'EX', 1) return {}"), _SETTLED, "check", ()
        )

    def _run(
        self, script: Any, mark: str, name: str, claims: Sequence[Claim], *, enforces: bool = False
    ) -> list[Balance]:
        """While Redis hangs, calls fail at once and do not each wait for it."""
        if self._after_timeout.waiting:
            raise redis.TimeoutError
        keys = [mark + name, *(kind + claim.counter for claim in claims for kind in (_COUNTER, _HOLDS))]
        figures = [each for claim in claims for each in (claim.limit, claim.expires or "", claim.charge, claim.hold)]
        try:
            replies = script(keys, [name, time.time(), int(enforces), *figures])
        except redis.TimeoutError:
            self._after_timeout.failed()
            raise
        self._after_timeout.worked()
        return [Balance(int(spent), int(held), int(limit), bool(warns)) for spent, held, limit, *warns in replies]

"""`Counters` in Redis.

A counter is a hash of `spent`, `held`, `limit` and `warned_at`. Beside it, a sorted set has its holds, each as
"AMOUNT:RESERVATION" under the time at which it lapses.
"""

import contextlib
import itertools
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence

import redis

from ctxbudget.budget.store.counters import HOLD_SECONDS, LATEST_SETTLEMENT, Balance, Claim
from ctxbudget.budget.store.keys import PREFIX
from ctxbudget.budget.store.redis_connection import Connection
from ctxbudget.core.backoff import Backoff

_IN_ONE_SLOT = "{ctxbudget}:1:"
"""The prefix in a cluster. A call draws on several counters at once, so all of them are on one node."""
_MARK_SECONDS = 900
"""Redis may run a script whose answer we no longer wait for. So for this long it marks each reservation and settlement:
the first can then be cancelled, and the second sent again, whether or not it ran."""
_MOST_IN_DOUBT, _KEYS_AT_A_TIME = 10_000, 1000
_GLOB = re.compile(r"[][*?\\]")

# Amounts stay strings on their way to Redis, as Lua would write a large one with an exponent.
_COMMON = f"""
local name, now, enforces = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local claims = {{}}
for i = 1, (#KEYS - 1) / 3 do
    local limit, expires, charge, hold, warns_from = unpack(ARGV, 5 * i - 1, 5 * i + 3)
    claims[i] = {{counter = KEYS[3 * i - 1], holds = KEYS[3 * i], formerly = KEYS[3 * i + 1], limit = limit,
        expires = expires, charge = charge, hold = hold, warns_from = warns_from, member = hold .. ':' .. name}}
end
local function amount(member) return string.match(member, '^%d+') end
local function release(claim, member)
    if redis.call('ZREM', claim.holds, member) == 1 then
        redis.call('HINCRBY', claim.counter, 'held', '-' .. amount(member))
    end
end
local function spend_holds(claim, lapsed_by)
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', claim.holds, '-inf', lapsed_by)) do
        release(claim, member)
        redis.call('HINCRBY', claim.counter, 'spent', amount(member))
    end
end
local function balance(claim)
    spend_holds(claim, now - {LATEST_SETTLEMENT})
    local lapsed = 0
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', claim.holds, '-inf', now)) do
        lapsed = lapsed + amount(member)
    end
    local spent, held = unpack(redis.call('HMGET', claim.counter, 'spent', 'held'))
    return {{(spent or 0) + lapsed, (held or 0) - lapsed, claim.limit}}
end
local function add(claim)
    if redis.call('HINCRBY', claim.counter, 'spent', claim.charge) < 0 then
        redis.call('HSET', claim.counter, 'spent', 0)
    end
end
local function charge(claim)
    add(claim)
    redis.call('HSET', claim.counter, 'limit', claim.limit)
    if claim.expires ~= '' then
        redis.call('EXPIRE', claim.counter, math.ceil(claim.expires - now))
        redis.call('EXPIRE', claim.holds, math.ceil(claim.expires - now))
    end
end
local balances = {{}}
"""
_RESERVE = f"""{_COMMON}
local fits = true
for i, claim in ipairs(claims) do
    if claim.formerly ~= claim.counter and redis.call('EXISTS', claim.formerly) == 1
        and redis.call('RENAMENX', claim.formerly, claim.counter) == 1 then
        redis.call('HDEL', claim.counter, 'held')
    end
    balances[i] = balance(claim)
    local asked = claim.charge + claim.hold
    fits = fits and (asked == 0 or balances[i][1] + balances[i][2] + asked <= tonumber(claim.limit))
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
    if balances[i][1] >= tonumber(claim.warns_from)
        and redis.call('HGET', claim.counter, 'warned_at') ~= claim.limit then
        redis.call('HSET', claim.counter, 'warned_at', claim.limit)
        balances[i][4] = 1
    end
end
return balances
"""
_CREDIT = f"""{_COMMON}
local claim = claims[1]
if redis.call('EXISTS', claim.counter) == 0 then return balances end
spend_holds(claim, now)
add(claim)
redis.call('HDEL', claim.counter, 'warned_at')
return balances
"""
_CHECK = "redis.call('SET', KEYS[1], '', 'EX', 1) return {}"


class RedisCounters:
    """Each operation is one script, which Redis runs alone.

    Attributes:
        are_in_use: This process has made a reservation.
    """

    is_lasting = True

    def __init__(self, connection: Connection) -> None:
        self._redis, self._after_timeout, self.are_in_use = connection, Backoff(1, 4, grace=1), False
        self._in_doubt: deque[tuple[str, list[Claim]]] = deque(maxlen=_MOST_IN_DOUBT)

    def reserve(self, name: str, claims: Sequence[Claim], *, enforces: bool) -> list[Balance]:
        self.are_in_use = True
        self.catch_up()
        try:
            return self._run(_RESERVE, "reserved", name, claims, enforces=enforces)
        except (redis.TimeoutError, redis.ConnectionError):
            self._in_doubt.append((name, [claim._replace(charge=-claim.charge) for claim in claims]))
            raise

    def settle(self, name: str, claims: Sequence[Claim]) -> list[Balance]:
        return self._run(_SETTLE, "settled", name, claims)

    def catch_up(self) -> None:
        for refund in self._in_doubt.copy():
            self._run(_CANCEL, "reserved", *refund)
            with contextlib.suppress(ValueError):  # Another thread has done the same.
                self._in_doubt.remove(refund)

    def renew(self, name: str, claims: Sequence[Claim]) -> None:
        for claim in claims:
            hold = {f"{claim.hold}:{name}": time.time() + HOLD_SECONDS}
            self._redis.client.zadd(self._key("holds", claim.counter), hold, xx=True)

    def balances(self, containing: str = "") -> Iterator[tuple[str, Balance]]:
        prefix, text = self._key("counter", ""), _GLOB.sub(r"\\\g<0>", containing)
        keys, seen = self._redis.client.scan_iter(match=f"{prefix}*{text}*", count=_KEYS_AT_A_TIME), set[int]()
        while page := {key.decode().removeprefix(prefix) for key in itertools.islice(keys, _KEYS_AT_A_TIME)}:
            names = [name for name in page if hash(name) not in seen]  # A scan may give a key twice.
            seen.update(map(hash, names))
            yield from self._balances_of(names)

    def _balances_of(self, names: list[str]) -> Iterator[tuple[str, Balance]]:
        pipeline = self._redis.client.pipeline(transaction=False)
        for name in names:
            pipeline.hmget(self._key("counter", name), "spent", "held", "limit")
            pipeline.zrangebyscore(self._key("holds", name), "-inf", time.time())
        replies = pipeline.execute()
        for name, (spent, held, limit), holds in zip(names, replies[::2], replies[1::2], strict=True):
            lapsed = sum(int(hold.partition(b":")[0]) for hold in holds)
            if limit:
                yield name, Balance(int(spent) + lapsed, int(held or 0) - lapsed, int(limit))

    def credit(self, counter: str, amount: int) -> None:
        self._run(_CREDIT, "settled", "", [Claim(counter, 0, None, -amount)])

    def delete(self, counter: str) -> None:
        self._redis.client.delete(self._key("counter", counter), self._key("holds", counter))

    def check(self) -> None:
        self._run(_CHECK, "settled", "check", ())

    def _key(self, kind: str, name: str) -> str:
        return f"{_IN_ONE_SLOT if self._redis.has_slots else PREFIX}{kind}:{name}"

    def _run(
        self, script: str, mark: str, name: str, claims: Sequence[Claim], *, enforces: bool = False
    ) -> list[Balance]:
        """While Redis hangs, calls fail at once and do not each wait for it."""
        if self._after_timeout.waiting:
            raise redis.TimeoutError
        try:
            keys, figures = [self._key(mark, name)], list[object]()
            for claim in claims:
                keys += self._key("counter", claim.counter), self._key("holds", claim.counter)
                keys.append(self._key("counter", claim.formerly or claim.counter))
                figures += claim.limit, claim.expires or "", claim.charge, claim.hold, claim.warns_from
            replies = self._redis.client.eval(script, len(keys), *keys, name, time.time(), int(enforces), *figures)
        except redis.TimeoutError:
            self._after_timeout.failed()
            raise
        self._after_timeout.worked()
        return [Balance(int(spent), int(held), int(limit), bool(warns)) for spent, held, limit, *warns in replies]

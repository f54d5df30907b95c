"""Count each message once. Callers resend their history, so a message is found again by its bytes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from ctxbudget.core.cache import Cache, share_of_total
from ctxbudget.core.errors import InvalidRequest
from ctxbudget.core.message import Message
from ctxbudget.core.parts import JSON, Content
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.tree import check_depth, dump, plain
from ctxbudget.counters.messages import MessageCounter
from ctxbudget.counters.pieces import Treatment
from ctxbudget.counters.profile import Profile
from ctxbudget.formats.base import Format

MAX_BYTES = 256 << 20
MAX_TEXT = 32_000_000
# Short messages of short requests are quick to count again, and most are never seen twice.
_WORTH_CACHING_BYTES, _LONG_CONVERSATION = 2048, 12

message_cache: Cache[Message] = Cache(share_of_total("messages"))


class CachedCounter(MessageCounter):
    """Counts the messages of one request.

    Attributes:
        context: Equal for counters that count alike.
        deferred: The size of each of the request's deferred tools, once its head has been counted.
    """

    def __init__(self, fmt: Format, profile: Profile, detail: str | None, length: int) -> None:
        super().__init__(fmt, profile, detail)
        self.context = hash((profile.key, fmt.api, detail))
        self.deferred: Mapping[str, Size] = {}
        self._is_long = length >= _LONG_CONVERSATION

    def messages(self, items: list[Any]) -> list[Message]:
        """Count items. SDK objects among them are replaced, in the list, by plain data."""
        try:
            # Python's own hash is keyed afresh in each process, and twice as fast here as a fingerprint.
            hashes = list(map(hash, map(orjson.dumps, items)))
        except TypeError:
            items[:] = map(plain, items)
            hashes = list(map(hash, map(dump, items)))
        keys = [each ^ self.context for each in hashes]
        found: list[Any] = message_cache.get_many(keys)
        if missing := {index: dump(items[index]) for index, message in enumerate(found) if message is None}:
            contents = self._read(items, missing)
            self.count_ahead(contents)
            for (index, data), content in zip(missing.items(), contents, strict=True):
                found[index] = self._keep(keys[index], data, self.message(items[index], data, content))
        return self.with_loaded_tools(found)

    def with_loaded_tools(self, messages: list[Message]) -> list[Message]:
        """The provider puts a deferred tool's definition wherever a message refers to it, so it counts there."""
        return (
            [self._with_definitions(each) if each.traits.loads else each for each in messages]
            if self.deferred
            else messages
        )

    def _with_definitions(self, message: Message) -> Message:
        size = Size.total(self.deferred.get(name, NOTHING) for name in message.traits.loads)
        loaded = replace(
            message, wording=hash((message.wording, size)), size=message.size + size, core=message.core + size
        )
        return message_cache.add((message, size), loaded, message.memory_bytes()) if size else message

    def treated(self, item: JSON, treatments: tuple[Treatment, ...]) -> Message:
        """Count a message that the rest of its conversation, or the budget, says more about."""
        data = dump(item)
        key = hash((data, self.context, treatments))
        message = message_cache.get(key) or self._keep(
            key, data, self.message(item, data, self.fmt.read(item), treatments)
        )
        return self.with_loaded_tools([message])[0]

    def _read(self, items: list[Any], missing: Mapping[int, bytes]) -> list[Content]:
        """The parts of the items with these indexes and dumps, if they are within the limits."""
        for index, data in missing.items():
            if not isinstance(items[index], dict):
                found = type(items[index]).__name__
                raise InvalidRequest(f"{self.fmt.messages_key}[{index - 1}] must be an object, not {found}.")
            check_depth(items[index], data)
        if (size := sum(map(len, missing.values()))) > MAX_BYTES:
            raise InvalidRequest(f"The request is {size >> 20:,} MB; the limit is {MAX_BYTES >> 20} MB.")
        contents = [self.fmt.read(items[index]) for index in missing]
        if size > MAX_TEXT:
            check_text(sum(len(c.text) for each in contents for part in each.parts for c in (part, *part.children)))
        return contents

    def _keep(self, key: int, data: bytes, message: Message) -> Message:
        if self._is_long or message.traits.loads or len(data) >= _WORTH_CACHING_BYTES:
            message_cache.put(key, message, message.memory_bytes())
        return message


def check_text(characters: int) -> None:
    """Refuse more text than can be counted in reasonable time."""
    if characters > MAX_TEXT:
        raise InvalidRequest(f"The request has {characters:,} characters of text; the limit is {MAX_TEXT:,}.")

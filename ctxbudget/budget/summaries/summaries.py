"""Put a summary in the place of dropped history. Each message is paid for once.

A summary covers all of a conversation before some message, and is kept under the fingerprint of those messages.
Each call also leaves a bookmark, by which the next finds the summary and its cut point even if the system prompt or
the room has changed. Only where a tag names the conversation may the start of the history have changed too: people
who follow one script send the same latest messages.
"""

from typing import NamedTuple

from ctxbudget.budget.effects import Job, Load, Save, SaveFirst
from ctxbudget.budget.fitting.calibration import KnownSummary
from ctxbudget.budget.fitting.limits import Limits
from ctxbudget.budget.learning import as_written
from ctxbudget.budget.learning.loading import CALLS_LOOKED_BACK
from ctxbudget.budget.store.keys import OWNER_TAGS, Keys, hashes_of_prefixes
from ctxbudget.budget.summaries.leases import Leases
from ctxbudget.budget.summaries.transcript import batches, embeddable, transcribed_identities
from ctxbudget.budget.summaries.writer import SummarySkipped, Writer
from ctxbudget.core import notes
from ctxbudget.core.tree import dump, fingerprint
from ctxbudget.counters.learned import StoreEntry
from ctxbudget.counters.local import CountedRequest
from ctxbudget.policies.rules import CutPoint

_BOOKMARK_MESSAGES = 4
_NAMING_TAGS = ("conversation", "session")
_KEPT_OPENING = 4
"""The most messages that an app keeps at the start while it slides over the rest."""
_MESSAGES_LOOKED_BACK = 2048
"""How far back an earlier summary is looked for, and how many of the messages that it covers are compared."""
_CHECKSUM_BYTES = 4


class StoredSummary(StoreEntry):
    """A summary, and in hex a checksum of each of the last, and the first, messages that it covers."""

    text: str
    checksums: str = ""
    opening: str = ""


class Bookmark(StoreEntry):
    """Leads from a place in a conversation to its summary.

    Attributes:
        position, end: The summary's `CutPoint`, counted from the bookmark.
        since: The fingerprint of the messages between the summary and the bookmark.
        whole: That of all the messages before the bookmark.
    """

    key: str
    position: int
    end: int
    since: str
    whole: str


class _Seen(StoreEntry):
    """An earlier call had some messages, which ended this far into its dialogue."""

    place: int = 0


class _Found(NamedTuple):
    key: str
    end: int
    stored: StoredSummary


class Summaries:
    """Finds or makes the summaries for one call.

    Args:
        tags: Those of the call.

    Attributes:
        made_progress: A batch has been summarised and kept, whatever becomes of the rest.
    """

    def __init__(self, request: CountedRequest, keys: Keys, tags: dict[str, str], leases: Leases) -> None:
        self._request, self._keys, self._leases = request, keys, leases
        self._identities, self._start = transcribed_identities(request), request.conversation.dialogue_start
        self._owner = dump([tags.get(name) for name in OWNER_TAGS])
        self._is_named = any(map(tags.get, _NAMING_TAGS))
        self._slides = False
        self._latest: _Found | None = None
        self.made_progress = False

    def bookmarked(self, limits: Limits) -> Job[KnownSummary | None]:
        """The summary that the previous call of this conversation sent."""
        places = self._places(CALLS_LOOKED_BACK)
        stored = yield Load([self._bookmark_key(place) for place in places])
        for place, bookmark in zip(places, map(Bookmark.read, stored), strict=True):
            if bookmark is None or (end := place + bookmark.end) <= self._start:
                continue
            # An app's window slides only as its conversation grows. A call that got exactly this far from another
            # start is of another conversation, whose summary may hold what this one has never seen.
            if place == places[0] and bookmark.whole != self._fingerprint(self._start, place):
                return None
            if bookmark.since != self._fingerprint(end, place):
                continue
            summary = StoredSummary.read((yield Load([bookmark.key]))[0])
            if summary and self._is_covered(summary, end):
                self._latest = _Found(bookmark.key, end, summary)
                position = min(place + bookmark.position, len(self._identities))
                return KnownSummary(CutPoint(position, end), embeddable(self._request, summary.text, limits.summary))
        return None

    def note_whether_it_slides(self) -> Job[None]:
        """Find out whether an app sends only its last messages and does not name its conversation.

        Each of its calls would pay for a summary of nearly all of them. What an earlier call left here holds no text.
        """
        if self._is_named or not (places := self._places(CALLS_LOOKED_BACK)):
            return
        by_end = [
            self._keys.bookmark([self._owner, b"seen", *self._identities[each - _BOOKMARK_MESSAGES : each]])
            for each in places
        ]
        by_whole = [
            self._keys.bookmark([self._owner, b"seen", *self._identities[self._start : each]]) for each in places
        ]
        seen = map(_Seen.read, (yield Load(by_end[1:])))
        # An app that only shortens old results leaves each message in its place.
        has_moved = any(
            each and each.place != place - self._start for each, place in zip(seen, places[1:], strict=True)
        )
        self._slides = has_moved and not any((yield Load(by_whole[1:])))
        yield Save({by_end[0]: _Seen(place=places[0] - self._start).write(), by_whole[0]: b"{}"})

    def _is_covered(self, summary: StoredSummary, end: int) -> bool:
        """Whether the messages before an end are the last that a summary covers, after any of its very first."""
        for kept in range(min(_KEPT_OPENING, end - self._start - 1) + 1):
            opening, rest = self._checksums(self._start, self._start + kept), self._checksums(self._start + kept, end)
            if summary.opening.startswith(opening) and summary.checksums.endswith(rest):
                return True
        return False

    def leave_bookmark(self, cut_point: CutPoint) -> Job[None]:
        """Let the next call find the summary that this one sends."""
        if not self._latest or self._latest.end != cut_point.end:
            return
        for place in self._places(1):
            offsets = {"position": cut_point.position - place, "end": cut_point.end - place}
            bookmark = Bookmark(
                key=self._latest.key,
                whole=self._fingerprint(self._start, place),
                since=self._fingerprint(cut_point.end, place),
                **offsets,
            )
            yield Save({self._bookmark_key(place): bookmark.write()})

    def stored(self, end: int, limits: Limits) -> Job[str | None]:
        """The summary of all before a message, if it has been written. The latest before it is kept to build on."""
        known = self._latest.end if self._latest and self._latest.end <= end else 0
        ends = range(max(known + 1, self._start + 1, end - _MESSAGES_LOOKED_BACK), end + 1)
        hashes = hashes_of_prefixes("", self._identities[self._start :], [each - self._start for each in ends])
        keys = {self._keys.summary(value): length + self._start for length, value in hashes.items()}
        found = zip(keys.items(), map(StoredSummary.read, (yield Load(list(keys)))), strict=True)
        candidates = [_Found(key, each, stored) for (key, each), stored in found if stored]
        self._latest = max(candidates, key=lambda each: each.end, default=self._latest if known else None)
        if self._latest is None and self._keys.has_past:
            cap = min(limits.budget.summary_tokens, limits.room // 10, (limits.history_ceiling or 5 * limits.room) // 5)
            old = yield from as_written.last_summary(self._request, self._keys, cap, min(end, _MESSAGES_LOOKED_BACK))
            self._latest = _Found(*old[:2], summary) if old and (summary := StoredSummary.read(old[2])) else None
        if self._latest and self._latest.end == end:
            return embeddable(self._request, self._latest.stored.text, limits.summary)
        return None

    def earlier(self, limits: Limits) -> str | None:
        """The latest summary that was found, to stand in for one that could not be written."""
        return self._latest and embeddable(
            self._request, notes.SUMMARY_STOPS_SHORT + self._latest.stored.text, limits.summary
        )

    def write(self, end: int, limits: Limits, writer: Writer) -> Job[str]:
        """Fold what `stored` did not find into a summary, in as many requests as its size takes."""
        if self._slides:
            raise SummarySkipped("the start of the history moves: tag the calls with their conversation")
        earlier = self._latest
        text, start = (earlier.stored.text, earlier.end) if earlier else ("", self._start)
        *others, last = list(batches(self._request, range(start, end), writer.batch_tokens)) or [""]
        for batch in others:  # Each is kept, so that a later failure does not lose it.
            text = (
                yield from self._fold_once(
                    self._keys.summary("batch", text, batch), StoredSummary(text=""), text, batch, writer
                )
            ).text
        key, entry = self._entry(end)
        stored = yield from self._fold_once(key, entry, text, last, writer)
        self._latest = _Found(key, end, stored)
        return embeddable(self._request, stored.text, limits.summary)

    def _fold_once(self, key: str, entry: StoredSummary, text: str, batch: str, writer: Writer) -> Job[StoredSummary]:
        """The entry with the summary of a text and a batch. It is paid for only if no other call has or writes it."""
        if stored := StoredSummary.read((yield from self._leases.stored_or_leased(key))):
            return stored
        try:
            entry = entry.model_copy(update={"text": (yield from writer.fold(text, batch)) if batch else text})
        except Exception as error:
            yield from self._leases.release(failed=not isinstance(error, SummarySkipped))
            raise
        # Processes that race all the same go on with the first that was stored.
        stored = StoredSummary.read((yield SaveFirst(key, entry.write()))) or entry
        yield from self._leases.release()
        self.made_progress = True
        return stored

    def _entry(self, end: int) -> tuple[str, StoredSummary]:
        """The key and the entry of a new summary, still without its text."""
        earlier, messages = self._latest, self._fingerprint(self._start, end)
        if not earlier or len(earlier.stored.checksums) <= len(self._checksums(self._start, earlier.end)):
            opening = self._checksums(self._start, self._start + _KEPT_OPENING)
            return self._keys.summary(messages), StoredSummary(
                text="", checksums=self._checksums(self._start, end), opening=opening
            )
        # It also covers messages that the app no longer sends, so it is not the summary of this request's alone.
        checksums = (earlier.stored.checksums + self._checksums(earlier.end, end))[
            -2 * _CHECKSUM_BYTES * _MESSAGES_LOOKED_BACK :
        ]
        return self._keys.summary(earlier.key, messages), StoredSummary(
            text="", checksums=checksums, opening=earlier.stored.opening
        )

    def _places(self, most: int) -> list[int]:
        """The ends of the latest responses. What follows the last, an app may send differently next time."""
        messages, places = self._request.messages, []
        for end in range(len(messages), self._start + _BOOKMARK_MESSAGES, -1):
            if messages[end - 1].role == "model" and (end == len(messages) or messages[end].role != "model"):
                places.append(end)
                if len(places) == most:
                    break
        return places

    def _bookmark_key(self, place: int) -> str:
        if self._is_named:
            return self._keys.bookmark([self._owner, *self._identities[place - _BOOKMARK_MESSAGES : place]])
        return self._keys.bookmark([self._owner, b"whole", *self._identities[self._start : place]])

    def _fingerprint(self, start: int, end: int) -> str:
        return fingerprint(b"".join(self._identities[start:end])).hex()

    def _checksums(self, start: int, end: int) -> str:
        identities = self._identities[max(start, end - _MESSAGES_LOOKED_BACK) : end]
        return b"".join([identity[:_CHECKSUM_BYTES] for identity in identities]).hex()

"""What there is to cut at each call of the replay: what is fresh, what has become old, and what is spared."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ctxbudget.core.conversation import Expiry, Group
from ctxbudget.core.message import Piece
from ctxbudget.core.size import Size
from ctxbudget.policies import shares
from ctxbudget.policies.draft import PRESENT, Draft, Placed
from ctxbudget.policies.retrieval import FreshRetrieval
from ctxbudget.policies.words import Said


class Seen(NamedTuple):
    """A piece that the model has responded to.

    Attributes:
        number: For a result, and for the arguments of its call, how many results came before. None for a piece that
            is old at once.
    """

    placed: Placed
    number: int | None = None
    group: Group | None = None


@dataclass(slots=True)
class Turn:
    """The conversation from the newest user message on.

    Attributes:
        asking: The groups of that message, and of documents sent just before it.
        request: Their words and attachments, and the latest words beside a result. None of this is ever cut.
        brought_back: Dropped messages that stand beside it.
        responses: How many the model has made.
        opener: The first of them, if it has to stay for the sake of its reasoning.
        answered_chunks: How many chunks of user messages the model has responded to.
        is_new: No call of it has been replayed yet.
    """

    asking: tuple[Group, ...] = ()
    request: tuple[Placed, ...] = ()
    brought_back: Placed | None = None
    responses: int = 0
    opener: Group | None = None
    answered_chunks: int = 0
    is_new: bool = False


@dataclass(slots=True)
class Candidates:
    """Pieces and groups that can still be cut, oldest first.

    Attributes:
        newest: The results after the last model response, and its large arguments.
        seen: All other results, arguments and attachments that are not cut. `results_seen` counts the cut ones too.
        responses: The model's groups that are not dropped, and user messages without words.
        said: What the person wrote that is not dropped.
        displaced: What of that a very large request has pushed out, for as long as its turn lasts.
        superseded: Memory that later memory has replaced.
        captions: The patterns of the text that has come with screenshots.
        calls: How many responses there have been.
        first: The first user message.
        last_response: While it has the newest results or ends the request.
    """

    draft: Draft
    fresh: FreshRetrieval = field(default_factory=FreshRetrieval)
    old_retrieval: deque[Placed] = field(default_factory=deque)
    newest: list[Placed] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)
    results_seen: int = 0
    calls: int = 0
    responses: list[Group] = field(default_factory=list)
    said: list[Said] = field(default_factory=list)
    displaced: tuple[Said, ...] = ()
    superseded: list[Placed] = field(default_factory=list)
    captions: set[bytes] = field(default_factory=set)
    first: Group | None = None
    last_response: Group | None = None
    turn: Turn = field(default_factory=Turn)

    def copy(self) -> "Candidates":
        """One that can be changed, with its draft, without changing this."""
        return replace(
            self,
            draft=self.draft.copy(),
            fresh=self.fresh.copy(),
            old_retrieval=self.old_retrieval.copy(),
            newest=self.newest.copy(),
            seen=self.seen.copy(),
            responses=self.responses.copy(),
            said=self.said.copy(),
            superseded=self.superseded.copy(),
            captions=self.captions.copy(),
            turn=replace(self.turn),
        )

    # Taking in the conversation

    def add(self, group: Group) -> None:
        """Take in the next group."""
        if group.kind == "model":
            self._add_response(group)
        elif group.kind == "user":
            self._add_question(group)
        if group.kind != "fixed":
            self.draft.gaps.add(group)

    def _add_response(self, group: Group) -> None:
        """A response makes the results before it old."""
        self.old_retrieval += self.fresh.in_results
        self.fresh.in_results = []
        for placed in self.newest:
            if placed[1].section == "retrieval":
                self.old_retrieval.append(placed)
            elif placed[1].kind != "reply":
                self.seen.append(Seen(placed, self.results_seen, self.last_response))
                self.results_seen += not placed[1].is_models
        self.newest = []
        turn, messages, earlier = self.turn, self.draft.messages, self.last_response
        turn.answered_chunks = len(self.fresh.in_question)
        turn.responses += 1
        first = earlier if turn.responses == 2 and self.draft.rules.keeps_first_thinking else None
        if first and messages[first.start].traits.thinking and not messages[group.start].traits.thinking:
            turn.opener = first
            self.draft.gaps.turn_openers.add(first)
        self.last_response, self.calls = group, self.calls + 1
        self.responses.append(group)

    def _add_question(self, group: Group) -> None:
        """A user message makes the retrieval and the attachments of answered turns old."""
        turn, chunks, message = self.turn, self.fresh.in_question, self.draft.messages[group.start]
        self.old_retrieval += chunks[: turn.answered_chunks]
        del chunks[: turn.answered_chunks]
        asking = turn.asking
        if turn.responses or message.has_own_text:
            documents = chunks[0][0] if chunks else group.start
            # Attachments in a message of their own belong to the question that follows them.
            unanswered = {
                each for each in asking if not turn.responses and not self.draft.messages[each.start].has_words
            }
            asking = tuple(each for each in asking if each.start >= documents or each in unanswered)
        starts = {each.start for each in asking}
        self.seen += [Seen(each) for each in turn.request if each[1].kind == "attachment" and each[0] not in starts]
        self.seen += [Seen(turn.brought_back)] if turn.brought_back else []
        self.turn = Turn((*asking, group), tuple(each for each in turn.request if each[0] in starts), is_new=True)
        if message.has_words:
            self.said.append(Said(group.start, group))
            self.first = self.first or group
        else:
            self.responses.append(group)
        if self.last_response and not self.last_response.calls_tools:
            self.last_response, self.newest = None, []

    def admit(self, index: int, group: Group, *, from_tool: bool) -> None:
        """Take in a message of the newest group. A user message may be `from_tool`."""
        message = self.draft.messages[index]
        droppable = not group.locked and message.role not in ("system", "fixed")
        self.draft.admit(index, droppable=droppable)
        in_response = group.kind == "model"
        if message.role == "user" and in_response and not from_tool:  # It came between a call and its result.
            self.turn.asking += (group,)
        is_output = from_tool and message.sign != "attachment"
        for piece in message.pieces:
            if piece.kind == "chunk":
                self._admit_chunk(index, piece)
            elif piece.kind == "result":
                self.fresh.in_results += [(index, chunk) for chunk in piece.chunks]
                is_one_chunk = piece.section == "retrieval" and not piece.chunks
                (self.fresh.in_results if is_one_chunk else self.newest).append((index, piece))
            elif piece.kind in ("pinned", "memory") or (not droppable and message.role not in ("model", "results")):
                continue
            elif message.role == "user" and not from_tool:
                self.turn.request += ((index, piece),)
            elif piece.kind == "words" and not is_output:
                self._admit_words(index, piece)
            else:
                self.newest.append((index, piece))

    def _admit_chunk(self, index: int, chunk: Piece) -> None:
        role, fresh = self.draft.messages[index].role, self.fresh
        if role == "system" and not self.draft.gaps.has_groups:
            fresh.in_system.add((index, chunk), self.draft)
        else:
            (fresh.in_results if role == "results" else fresh.in_question).append((index, chunk))

    def _admit_words(self, index: int, words: Piece) -> None:
        """Words beside a result or a screenshot are the person's, unless they are a caption that has come before."""
        if words.key in self.captions:
            return
        if words.key:
            self.captions.add(words.key)
        self.draft.let_outlive((index, words))
        self.said.append(Said(index, words=(index, words)))
        asking = {group.start for group in self.turn.asking} | {index}
        self.turn.request = (*(each for each in self.turn.request if each[0] in asking), (index, words))

    def expire(self, expiry: Expiry) -> None:
        """Apply a change that the conversation itself brings about."""
        if expiry.piece is None:
            self.draft.expire(expiry)
            return
        placed = expiry.message, expiry.piece
        self.draft.demote(placed)
        if expiry.piece.kind == "memory":
            self.superseded += [placed] if placed in self.draft.outliving else []
        else:
            self.draft.stop_carrying(placed)
            self.seen.append(Seen(placed))

    # What is spared

    def depth(self) -> float:
        """The share of the space down to which to cut: `compact_to` or, in a short conversation, less."""
        repaid = max(self.calls / (self.calls + shares.CALLS_TO_REPAY), shares.DEEPEST)
        return min(self.draft.rules.compact_to, repaid)

    def earlier_words(self) -> list[Said]:
        """What the person wrote that is not part of their current request."""
        return [
            said for said in self.said if said.group not in self.turn.asking and said.words not in self.turn.request
        ]

    def floor(self) -> Size:
        """What nothing can cut: no request that has these messages is smaller."""
        draft, last = self.draft, self.last_response
        ending = [last] if last and last.start > max((group.start for group in self.turn.asking), default=0) else []
        protected = [placed for placed in draft.protected() if placed not in draft.demoted]
        own = Size.total(map(draft.size_of, (*self.turn.request, *protected)))
        return draft.fixed + own + self.core({*self.turn.asking, *ending})

    def core(self, groups: Collection[Group]) -> Size:
        """The size of groups with all their pieces cut. Locked ones are in `Draft.fixed` already."""
        messages, drops = self.draft.messages, self.draft.gaps.drops
        return Size.total(
            message.core
            for group in groups
            if not group.locked and group not in drops
            for message in messages[group.start : group.end]
            if message.role not in ("system", "fixed")
        )

    def kept(self, space: float) -> list[Seen]:
        """The results that are not old, with their arguments: the last few, as far as they fit their share."""
        draft = self.draft
        first = self.results_seen + sum(not p.is_models for _, p in self.newest) - draft.rules.keep_results
        kept: list[Seen] = []
        left = space * shares.KEPT_RESULTS - draft.size_of_all(self.newest).tokens
        for seen in reversed(self.seen):
            if seen.number is None or draft.states[seen.placed[0]] != PRESENT:
                continue
            group = [seen.group] if seen.group and (not kept or kept[-1].group is not seen.group) else []
            if seen.number < first or (left := left - (draft.size_of(seen.placed) + self.core(group)).tokens) < 0:
                break
            kept.append(seen)
        return kept

    def spared(self, kept: list[Seen]) -> tuple[set[Group], Size]:
        """The groups that are passed over when history is dropped, and the size of all that is left alone then."""
        draft, turn = self.draft, self.turn
        needed = {group for group in (self.last_response, *turn.asking) if group}
        also = {group for group in (turn.opener, *(seen.group for seen in kept)) if group} - needed
        pieces = [*self.newest, *(seen.placed for seen in kept)]
        return needed | also, self.floor() + draft.summary + self.core(also) + draft.size_of_all(pieces)

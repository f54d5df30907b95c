"""What a cut has to spare: the person's request, the newest step, and what the agent is working from.

Each of these takes in the one before it, and a hard limit gives them up from the last:
`never_dropped`, `needed`, the holds of `holds_within`, and `recent`.
"""

import itertools
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING, Size
from ctxbudget.core.steps import Step, ToolUse
from ctxbudget.policies import shares
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.prompt import Item, Prompt, host_in
from ctxbudget.policies.standing import Standing

_SHORT_REPLY = 80
"""Tokens up to which a user message is taken to answer the model, and not to begin other work."""
_NUDGE = 12
"""Tokens up to which it only says to go on, so that the offer which was accepted before it still holds."""
_STEPS_LOOKED_BACK = 200
"""Results that are more steps back than this are not recent."""
# A hold is known by its kind and its subject. These are the only ones of their kind.
_TASK, _LAST_SAID, _OFFER, _OFFER_TO_GO_ON = ((kind, "") for kind in ("task", "last said", "offer", "offer to go on"))
_OUTLIVE_A_TASK = ("plan", "tool")


class _Hold(NamedTuple):
    """Items that stay together, for as long as they and all newer holds fit a share of the space."""

    items: list[Item]
    share: float = shares.WORKING_SET


class WorkingSet:
    """Follows a conversation step by step. What it holds depends on no cut.

    Attributes:
        request: The newest message of the person's, with any documents sent just before it. It is never cut.
        response: The model's newest.
        responses: How many there have been since the request.
        uncuttable: The size of all else that is never cut, besides pins in user messages.
        standing: The instructions that hold beyond one task.
        newly_held: Items that have become needed since the last call, and may have been cut.
    """

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self.request: list[Step] = []
        self.response: Step | None = None
        self.responses = 0
        self.uncuttable = prompt.fixed
        self.standing = Standing(prompt)
        self.newly_held: list[Item] = []
        self._words: Placed | None = None  # The person's newest beside a result, which are part of the request.
        self._holds: dict[tuple[str, Hashable], _Hold] = {}
        self._open: dict[ToolUse, None] = {}
        self._latest: dict[Hashable, ToolUse] = {}
        self._on_target: dict[int, ToolUse] = {}
        self._loaders: dict[str, Step] = {}

    # Taking in the conversation

    def add_question(self, step: Step) -> None:
        """Take in a message of the person's. Unless it begins other work, the task before it stays."""
        messages, earlier, response = self._prompt.messages, self.request, self.response
        message = messages[step.start]
        if not self.responses:  # Documents belong to the question before or after them.
            self.request = [each for each in earlier if not (message.has_own_text and messages[each.start].has_words)]
        else:
            self.request = []
        said = self._with_pieces([each for each in earlier if each not in self.request])
        task = [each for each in said if isinstance(each, Step) or not each[1].stands]
        is_short = message.size["history"] <= _SHORT_REPLY
        interrupts = bool(self.responses and response and response.has_results)
        follows_a_reply = bool(self.responses) and not interrupts
        if follows_a_reply and not is_short:  # Other work begins.
            self._holds = {key: hold for key, hold in self._holds.items() if key[0] in _OUTLIVE_A_TASK}
            self.standing.end_task()
        elif task:
            self._hold_task(task, shares.TASK if interrupts else shares.WORKING_SET)
        if self.responses and is_short and response:
            self._hold_offer(response, is_nudge=interrupts or message.size["history"] <= _NUDGE)
        self.request.append(step)
        self.responses, self._words = 0, None

    def _hold_task(self, items: list[Item], share: float) -> None:
        """Of the messages that lead to one piece of work, the largest is taken for the task."""
        if _TASK in self._holds and self._tokens_of(items) <= self._tokens_of(self._holds[_TASK].items):
            self._hold(_LAST_SAID, items)
        else:
            self._hold(_TASK, items, share)

    def _hold_offer(self, response: Step, *, is_nudge: bool) -> None:
        """An offer may stand in a call, where the model talks to the person through a tool."""
        self._holds.pop(_OFFER_TO_GO_ON, None)
        said = [each for each in self._with_pieces([response]) if isinstance(each, Step) or each[1].kind != "result"]
        self._hold(_OFFER_TO_GO_ON if is_nudge and _OFFER in self._holds else _OFFER, said)

    def add_words(self, words: Placed) -> None:
        """Take in words of the person's that stand beside a result."""
        self._words = words

    def add_response(self, step: Step) -> None:
        """Take in a step of the model's."""
        messages, first = self._prompt.messages, self.response if self.responses == 1 else None
        thinks_only_once = first and messages[first.start].traits.thinking and not messages[step.start].traits.thinking
        if first and thinks_only_once and self._prompt.rules.keeps_first_thinking:
            self._prompt.openers[first] = 0
        if (opener := next(reversed(self._prompt.openers), None)) and self._is_in_request(opener):
            self._prompt.openers[opener] = step.end
        self.response, self.responses = step, self.responses + 1
        for traits in (messages[index].traits for index in step.indexes):
            self._loaders.update(dict.fromkeys(traits.loads + traits.defines, step))
        for use in step.uses:
            self._open[use] = None
            if loader := self._loaders.get(use.call.name):
                self._hold(("tool", use.call.name), [loader])
        self.newly_held += step.tied
        for use in step.answers:
            self._add_result(use)
        for use in (*step.uses, *step.answers):
            if not use.is_open:
                self._open.pop(use, None)

    def _add_result(self, use: ToolUse) -> None:
        call, result = use.call, use.result
        subject = call.name if call.purpose == "plan" else call.subject
        earlier, pointed_to = self._latest.get(subject), self._latest.get(subject) or self._on_target.get(call.target)
        if result and result.points_back and pointed_to and pointed_to is not use and call.purpose != "plan":
            self._hold(("pointed to", call.target), [pointed_to.step, *pointed_to.pieces])
            return
        if earlier and earlier is not use and result and result.piece and result.piece.failed:
            # What the earlier call gave or set still holds. But a list that is echoed may only mention a failure.
            if call.purpose:
                self._hold((call.purpose, (subject, "failed")), [use.step, *use.pieces])
            return
        self._latest[subject] = self._on_target[call.target] = use
        self._holds.pop(("pointed to", call.target), None)
        self._holds.pop((call.purpose, (subject, "failed")), None)
        if call.purpose:
            self._hold((call.purpose, use if call.purpose == "answer" else subject), [use.step, *use.pieces])

    def _hold(self, key: tuple[str, Hashable], items: list[Item], share: float = shares.WORKING_SET) -> None:
        self._holds.pop(key, None)
        self._holds[key] = _Hold(items, share)
        self.newly_held += items

    # What is spared

    def floor(self, now: CutPrompt, items: Iterable[Item] = ()) -> Size:
        """What nothing can cut, together with some items. No request with these messages is below the floor alone."""
        counted = {*self.never_dropped(), *self.pins(now), *items} - self._prompt.protected
        return self.uncuttable + now.total(each for each in counted if not (isinstance(each, Step) and each.locked))

    def pins(self, now: CutPrompt) -> list[Placed]:
        """The pinned text and memory of user messages that still hold."""
        marks = (
            (each for each in now.pieces if each[1].kind in ("pinned", "memory")) if now.prompt.outlives_step else ()
        )
        return [each for each in marks if each not in now.cuts.edits and not now.prompt.is_expired_mark(each)]

    def never_dropped(self) -> set[Item]:
        """The request, and the step that ends the call."""
        return {*self.asked(), *(self.tied() if self.responses else ())}

    def tied(self) -> list[Step]:
        """The newest response, and the steps that must stay with it."""
        return self._prompt.tied_to(self.response) if self.response else []

    @property
    def question(self) -> int:
        """The index of the request's last message, or 0."""
        return self.request[-1].start if self.request else 0

    def asked(self) -> list[Item]:
        """The request's steps, words and attachments."""
        return [*self._with_pieces(self.request), *filter(None, [self._words])]

    def newest(self) -> list[Placed]:
        """The pieces of the newest step, unless it only talked and has been answered."""
        prompt, response = self._prompt, self.response
        if not response or not (response.has_results or self.responses):
            return []
        others = prompt.outlives_step, prompt.fresh, prompt.protected
        return [each for each in response.pieces if not any(each in kind for kind in others)]

    def needed(self) -> set[Item]:
        """What goes only when nothing else is left: the newest step and all after it, and steps that others need."""
        prompt, response = self._prompt, self.response
        last = prompt.steps[response.place :] if response and (response.has_results or self.responses) else []
        openers = [each for each in itertools.islice(reversed(prompt.openers), 1) if self._is_in_request(each)]
        return {*self.never_dropped(), *last, *self.newest(), *openers, *(use.step for use in self._open)}

    def holds_within(self, now: CutPrompt, space: float, wanted_back: Collection[Item]) -> set[Item]:
        """What the agent is working from, newest first and as far as it fits, and then what stands."""
        held: set[Item] = set()
        taken = 0
        for key, (items, share) in reversed(self._holds.items()):
            if any(isinstance(each, Step) and not now.sends(each) and each not in wanted_back for each in items):
                continue
            more = [each for each in items if each not in held]
            tokens = self._tokens_of(more)
            if (tokens if key == _TASK else taken + tokens) <= space * share:
                held.update(more)
                taken += 0 if key == _TASK else tokens
        return held | self.standing.within(now, space, taken)

    def recent(self, now: CutPrompt, space: float) -> set[Item]:
        """The last few results with their steps, as far as they fit their share. One step stays to hold the recap."""
        prompt, results, size = self._prompt, self._prompt.rules.keep_results, NOTHING
        steps = [each for each in reversed(prompt.steps[-_STEPS_LOOKED_BACK:]) if each.has_results]
        hosts = itertools.islice((each for each in steps if not each.locked and host_in(each)), 1)
        recent: set[Item] = {each for each in hosts if prompt.size_of(each).tokens <= space * shares.HOST}
        for step in steps:
            items = self._with_pieces([step])
            size += now.total(items)
            is_cut = not now.sends(step) or any(each in now.cuts.edits for each in items)
            if is_cut or results <= 0 or size.tokens > space * shares.RECENT:
                break
            recent.update(items)
            results -= len(step.answers) or 1
        return recent

    def _with_pieces(self, steps: list[Step]) -> list[Item]:
        """Steps with their own pieces. Retrieval and pins follow other rules."""
        pieces = (placed for step in steps for placed in step.pieces)
        return [*steps, *(each for each in pieces if each[1].section in ("history", "tool_results"))]

    def _tokens_of(self, items: list[Item]) -> int:
        """The tokens that some items take uncut."""
        return sum(self._prompt.size_of(each).tokens for each in items)

    def _is_in_request(self, step: Step) -> bool:
        return not self.request or step.start > self.request[-1].start

"""Write the passages that a question brings back, each under a heading that says where it is from.

What tools said may only stand in a result. Where the turn before the question ends with one, they head that. Otherwise
they need a call to answer: one of `recall` if that is offered, or else a labelled copy of a call that only read.
"""

import itertools
from collections.abc import Mapping

from ctxbudget.budget.writing.choice import BroughtBack, Carrier
from ctxbudget.budget.writing.dropped import read_call
from ctxbudget.budget.writing.sources import Source
from ctxbudget.budget.writing.texts import Texts, inert
from ctxbudget.core import notes
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.message import Placed
from ctxbudget.core.size import NOTHING
from ctxbudget.core.steps import ToolUse
from ctxbudget.core.tools import only_reads
from ctxbudget.core.tree import as_text
from ctxbudget.formats.opaque import unmarked_json
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.forms.recap import Turn, merged
from ctxbudget.policies.prompt import host_in
from ctxbudget.policies.replay import Question

_NAMES = {
    "message": "a message of the user's",
    "document": "a document",
    "reply": "a reply",
    "output": "the output of a command",
}
_LONGEST_CALL, _LONGEST_QUERY = 160, 100
"""Characters of a call that a heading shows, and of the question that a call of `recall` does."""
_FRAMES_OF_A_CARRIER = 6
"""A call and its result take about as much around their texts as this many turns."""


def write_repeats(
    texts: Texts, now: CutPrompt, question: Question, chosen: Mapping[tuple[int, Source], list[int]]
) -> BroughtBack | None:
    """Some passages of some sources, in order. None if there is no place for any of them."""
    turns, results, uses = list[Turn](), list[str](), list[ToolUse]()
    for (index, source), numbers in chosen.items():
        name, text = _NAMES.get(source.origin), inert(source.passages.show(numbers))
        age = notes.counted(question.message - index, "message"), texts.ref_note(index, source.position)
        if name:
            name += f", {as_text([source.title])[1:-1]}" if source.title else ""
            turns.append(Turn(source.origin == "reply", f"{notes.PASSAGES_FROM.format(name, *age)}\n{text}"))
        elif (use := _use_at(now, index, source)) and (call := read_call(texts, use)):
            shown = call.shown if len(call.shown) <= _LONGEST_CALL else f"{call.shown[:_LONGEST_CALL]}..."
            name = (
                f"the {'result' if source.origin == 'result' else 'input'} of {shown}{', which failed' * call.failed}"
            )
            results.append(f"{notes.PASSAGES_FROM.format(name, *age)}\n{text}")
            uses.append(use)
    host, carrier = _place_for_results(texts, now, question, uses) if results else (None, None)
    if not (turns or host or carrier):
        return None
    counter, frame, in_result, size = texts.request.counter, now.prompt.rules.notes.turn, "", NOTHING
    if host or carrier:
        in_result = "\n".join([notes.OLD_PASSAGES, *results, *([notes.OLD_PASSAGES_END] if host else [])])
        size = counter.parts(texts.request.fmt.result_parts(in_result), "tool_results")
    if carrier:  # A call follows a turn of the user's, and the model answers its result.
        turns = merged([Turn(False, notes.BROUGHT_BACK), *turns, Turn(False, notes.NOT_A_CALL)])
        size += counter.text(as_text(list(carrier))) + frame * _FRAMES_OF_A_CARRIER
    elif turns:
        turns = merged([Turn(False, notes.BROUGHT_BACK), *turns, turns[-1]._replace(text=notes.BROUGHT_BACK_END)])
    size += counter.text("\n".join(turn.text for turn in turns)) + frame * len(turns)
    return BroughtBack(question.message, tuple(turns), in_result, host, carrier, size)


def _use_at(now: CutPrompt, index: int, source: Source) -> ToolUse | None:
    step, place = now.prompt.step_at(index), (index, source.position)
    for use in (*step.uses, *step.answers) if step else ():
        if place in ((use.called_at, use.call.position), (use.answered_at, use.result and use.result.position)):
            return use
    return None


def _place_for_results(
    texts: Texts, now: CutPrompt, question: Question, uses: list[ToolUse]
) -> tuple[Placed | None, Carrier | None]:
    """A result to head, or else a call to answer. To head one loses the cache, and signed reasoning, from there on."""
    before = [step for step in reversed(now.steps) if step.end <= question.message]
    host = next(filter(None, (host_in(step) for step in before if not step.locked)), None)
    since = list(itertools.takewhile(lambda step: host and step.end > host[0], before))
    is_in_last_turn = host and all(step.kind == "model" for step in since)
    is_near = is_in_last_turn and sum(now.with_pieces(step).tokens for step in since) <= question.room.tokens
    carrier = None if is_near and not now.prompt.rules.binds_thinking else _carrier(texts, question, uses)
    return (None, carrier) if carrier else (host, None)


def _carrier(texts: Texts, question: Question, uses: list[ToolUse]) -> Carrier | None:
    """A call that does no harm if the model makes it: its tool is offered, and it changes nothing."""
    request = texts.request
    if request.body.get("functions"):  # Chat's older form of calls, which cannot be mixed with the present one.
        return None
    if request.recall_tool:
        return Carrier(
            request.recall_tool, {"ref": "", "query": texts.words(question.message)[-_LONGEST_QUERY:].strip()}
        )
    for use in reversed(uses):
        call = texts.parts(use.called_at)[use.call.position]
        small, large = split_arguments(call)
        is_offered = call.name in request.head.functions - request.head.deferred.keys() or not request.head.tools
        if is_offered and small is not None and not large and only_reads(call.name, call.text):
            return Carrier(call.name, unmarked_json(small))
    return None

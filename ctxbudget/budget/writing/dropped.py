"""Write the recap of dropped steps: choose those that could be shown, and read each from the request.

A step from a stored history may itself hold an earlier recap.
"""

import itertools
import json
import math

from ctxbudget.budget.writing.texts import Texts, remembered
from ctxbudget.core import markers, notes, own_notes
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.parts import FAILED
from ctxbudget.core.size import TOKENS, UPPER, Size
from ctxbudget.core.steps import Step, ToolUse
from ctxbudget.core.tree import as_text
from ctxbudget.policies.cuts import CutPrompt
from ctxbudget.policies.forms.outline import CODE_BLOCK
from ctxbudget.policies.forms.reading import GLANCE, DroppedCall, DroppedStep, StepReading, read, shared_lines
from ctxbudget.policies.forms.recap import Placing, Recap, RecapWriter, merged, recency_of, weight_of

_LEAST_PER_STEP = 15
"""Tokens of the recap that a step takes at least. With more steps than there is room for, the others are not read."""
_READ_IN_FULL = 40
"""Steps. Of the others, the recap has room for no more than their calls and outcomes, which takes only a glance."""
_REACHES, _REACH_PER_TOKEN = (200, 800, 3200, 12_800), 4
"""The characters that may be read at each end of a result, and those that are worth reading for each token of an equal
share of the recap. There are few to choose from, so that a step is seldom read again."""
_LONGEST_IN_A_CALL = 100
"""Characters from which an argument of several lines is quoted below its call."""
_NO_STEP = DroppedStep(number=-1)
"""What only carries names or a count, and so takes no number."""
_TOKENS_OF_A_STEP = 500
"""What a step in an earlier recap is taken to have had, for its age."""


def write_recap(texts: Texts, now: CutPrompt) -> Recap:
    """The recap, within what is set aside for it."""
    request, rules, (size, _, host, *_) = texts.request, now.prompt.rules, now.cuts.stand_in
    gaps = {now.prompt.steps[place]: number for number, gap in enumerate(now.cuts.gaps) for place in gap}
    if not (size and (steps := [step for step in gaps if step.kind == "model"])):
        return Recap("", {})
    measures = (TOKENS, UPPER, "tool_results", "history") if "tool_results" in dict(rules.ceilings) else (TOKENS, UPPER)

    def measure(recap: Recap) -> Size:
        turns = [turn.text for each in recap.turns.values() for turn in merged(each)]
        calls = request.counter.parts(request.fmt.result_parts(recap.calls), "tool_results") * bool(recap.calls)
        return request.counter.text("\n".join(turns)) + rules.notes.turn * len(turns) + calls

    def write() -> Recap:
        tokens = [sum(request.messages[index].size.tokens for index in step.indexes) for step in reversed(steps)]
        ages = dict(zip(reversed(steps), itertools.accumulate(tokens, initial=0), strict=False))
        reaches = _reaches(texts, ages, size)
        readings = {step: _readings(texts, step, reaches.get(step, 0), bool(host)) for step in steps}
        shared = shared_lines(each for own in readings.values() for each in own)
        for step, own in readings.items():
            calls = [call for each in own for call in each.calls]
            if any(shared & call.shows for call in calls):  # It is read again, now that those are known.
                lines = frozenset(line for call in calls for line in shared & call.ends)
                readings[step] = _readings(texts, step, reaches[step], bool(host), lines)
        placings = [Placing(each, gaps[step], ages[step]) for step, own in readings.items() for each in own]
        writer = RecapWriter(placings, texts.recall_tool, size, numbers_all=texts.for_storing)
        return writer.write(measure, measures) if placings else Recap("", {})

    read_up_to = texts.hash_of(request.conversation.dialogue_start, steps[-1].end)  # Refs count earlier messages.
    key = read_up_to, hash(tuple(now.cuts.gaps)), size, bool(host), measures, texts.for_storing
    return remembered(key, write, lambda _: 8 * size.tokens)


def _reaches(texts: Texts, ages: dict[Step, int], size: Size) -> dict[Step, int]:
    """How much to read of each step that could be shown, judged without its text."""

    def priority(step: Step) -> float:
        is_stored = texts.request.messages[step.start].appearance in ("note", "excerpts")
        if is_stored or any(piece.has_recap for _, piece in step.pieces):
            return math.inf
        has_failed = any(piece.failed for _, piece in step.pieces)
        weight = weight_of(changes=any(use.call.changes for use in step.uses), has_failed=has_failed)
        return weight * math.sqrt(recency_of(ages[step], size))

    best = sorted(ages, key=priority, reverse=True)[: size.tokens // _LEAST_PER_STEP]
    subjects = {use.call.subject for step in best for use in step.uses}  # The recap says how often a call was made.
    reaches = dict.fromkeys([*best, *(s for s in ages if any(use.call.subject in subjects for use in s.uses))], GLANCE)
    for step in best[:_READ_IN_FULL]:
        worth = GLANCE + _REACH_PER_TOKEN * size.tokens / len(best) * recency_of(ages[step], size)
        reaches[step] = min(_REACHES, key=lambda reach: abs(math.log(reach / worth)))
    return reaches


def _readings(
    texts: Texts, step: Step, reach: int, has_host: bool, shared: frozenset[str] = frozenset()
) -> list[StepReading]:
    """What a step could show. With no reach, it only counts."""
    if not reach:
        return [read(DroppedStep(unlisted=len(step.uses) * has_host), 0)]
    late = tuple(texts.hash_of(use.answered_at, use.answered_at + 1) for use in step.uses if step.tied)
    key = (
        texts.hash_of(step.start, step.end),
        late,
        step.has_results,
        reach,
        has_host,
        shared,
        texts.recall_tool and texts.ref(step.start),
    )
    return remembered(
        key,
        lambda: [read(each, reach, shared) for each in _steps_in(texts, step, has_host)],
        lambda found: sum(each.memory_bytes() for each in found),
    )


def _steps_in(texts: Texts, step: Step, has_host: bool) -> list[DroppedStep]:
    """A step, after the earlier ones of which it tells. With no result for them to head, calls are left out."""
    messages, conversation = texts.request.messages, texts.request.conversation
    if messages[step.start].appearance == "note":
        return []
    said = "\n".join(texts.words(i) for i in step.indexes if messages[i].role == "model" and messages[i].has_words)
    said, names = own_notes.without_names(said)
    # A recap's turn calls nothing.
    *earlier, (number, words) = [(None, said)] if step.uses else own_notes.steps_in(said)
    steps, calls = [DroppedStep(text, number=each) for each, text in earlier], []
    for call in filter(None, (read_call(texts, use) for use in step.uses if has_host)):
        if recap := own_notes.recap_in(call.result):
            steps += _steps_of(recap)
        result = recap.rest if recap else call.result
        if is_excerpt := own_notes.is_cut_result(result):
            result, listed = own_notes.without_names(result)
            steps.append(_NO_STEP._replace(tools_names=listed))
        calls.append(call._replace(result=result, is_excerpt=is_excerpt))
    if step.has_results and not step.uses and words:
        output = "\n".join(texts.words(index) for index in step.indexes if conversation.is_tool_output(index))
        command = "".join(CODE_BLOCK.findall(words)) or words.rstrip().rpartition("\n")[2]
        output = own_notes.without_names(output.removeprefix(notes.OUTPUT))[0]
        calls = [DroppedCall("", command, {}, output, ref=texts.ref(step.start) if texts.recall_tool else "")]
    return [*steps, DroppedStep(words, calls, number, models_names=names)]


def _steps_of(recap: own_notes.EarlierRecap) -> list[DroppedStep]:
    steps = [_NO_STEP._replace(tools_names=recap.names, unlisted=recap.unlisted)]
    for place, each in enumerate(recap.calls):
        call = DroppedCall(
            each.tool, each.arguments, each.written, each.result, each.failed, "", each.made, each.alike, True
        )
        steps.append(DroppedStep("", [call], each.step, _TOKENS_OF_A_STEP * (len(recap.calls) - place)))
    return steps


def read_call(texts: Texts, use: ToolUse) -> DroppedCall | None:
    """A call with its result, or None if its outcome cannot be shown."""
    if not use.result or use.result.position is None:
        return None
    call, result = texts.parts(use.called_at)[use.call.position], texts.parts(use.answered_at)[use.result.position]
    arguments, inline = split_arguments(call), []
    written = arguments.large_texts() if call.text else {}
    for name, value in (arguments.small or {}).items():
        if len(text := as_text(value)) > _LONGEST_IN_A_CALL and "\n" in text:
            written[name] = text
        else:
            inline.append(f"{name}={_in_quotes(text) if isinstance(value, str) else text}")
    is_retrieval = use.result.piece and use.result.piece.section == "retrieval"
    return DroppedCall(
        call.name,
        "\\n".join(markers.unmarked(", ".join(inline)).splitlines()),
        {name: markers.unmarked(text) for name, text in written.items()},
        notes.RETRIEVAL if is_retrieval else texts.result(result),
        result.value == FAILED,
        texts.ref(use.called_at, use.call.position) if texts.recall_tool else "",
    )


def _in_quotes(text: str) -> str:
    """Verbatim where some kind of quotation mark allows that, so that the model can copy it."""
    mark = next((each for each in ('"', "'", "`") if each not in text), None)
    return f"{mark}{text}{mark}" if mark else json.dumps(text, ensure_ascii=False)

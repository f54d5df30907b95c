"""Read a dropped step for the recap. One from a stored history may itself hold an earlier recap."""

import json

from ctxbudget.budget.writing.texts import Texts
from ctxbudget.core import markers, notes, own_notes
from ctxbudget.core.arguments import split_arguments
from ctxbudget.core.parts import FAILED
from ctxbudget.core.steps import Step, ToolUse
from ctxbudget.core.tree import as_text
from ctxbudget.policies.forms.outline import CODE_BLOCK
from ctxbudget.policies.forms.recap import DroppedCall, DroppedStep

_LONGEST_IN_A_CALL = 100
"""Characters from which an argument of several lines is quoted below its call."""
_NO_STEP = -1
"""The number of what only carries names or a count, and so takes none."""
_TOKENS_OF_A_STEP = 500
"""What a step in an earlier recap is taken to have had, for its age."""


def read_step(texts: Texts, step: Step, gap: int, tokens_since: int, *, has_host: bool) -> list[DroppedStep]:
    """A step, after the earlier ones of which it tells. With no host, calls have nowhere to be shown."""
    messages, conversation = texts.request.messages, texts.request.conversation
    if messages[step.start].appearance == "note" and step.end == step.start + 1:
        return []
    said = "\n".join(texts.words(i) for i in step.indexes if messages[i].role == "model" and messages[i].has_words)
    said, names = own_notes.without_names(said)
    *earlier, (number, words) = own_notes.steps_in(said)
    steps = [DroppedStep(gap, tokens_since, text, [], each) for each, text in earlier]
    calls = []
    for call in filter(None, (_call(texts, use) for use in step.uses if has_host)):
        if recap := own_notes.recap_in(call.result):
            steps += _steps_of(recap, gap, tokens_since)
        result, listed = recap.rest if recap else call.result, list[str]()
        if own_notes.is_cut_result(result):
            result, listed = own_notes.without_names(result)
        calls.append(call._replace(result=result))
        steps += [DroppedStep(gap, tokens_since, "", [], _NO_STEP, listed)] if listed else []
    if step.has_results and not step.uses and words:
        output = "\n".join(texts.words(index) for index in step.indexes if conversation.is_tool_output(index))
        command = "".join(CODE_BLOCK.findall(words)) or words.rstrip().rpartition("\n")[2]
        calls = [DroppedCall("", command, {}, output, ref=texts.ref(step.start) if texts.recall_tool else "")]
    return [*steps, DroppedStep(gap, tokens_since, words, calls, number, names)]


def _steps_of(recap: own_notes.EarlierRecap, gap: int, tokens_since: int) -> list[DroppedStep]:
    steps = [DroppedStep(gap, tokens_since, "", [], _NO_STEP, recap.names, recap.unlisted)]
    for place, each in enumerate(recap.calls):
        call = DroppedCall(each.tool, each.arguments, each.written, each.result, each.failed, "", each.made, each.alike)
        steps.append(
            DroppedStep(gap, tokens_since + _TOKENS_OF_A_STEP * (len(recap.calls) - place), "", [call], each.step)
        )
    return steps


def _call(texts: Texts, use: ToolUse) -> DroppedCall | None:
    """None for a call whose outcome cannot be shown."""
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

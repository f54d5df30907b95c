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
    """A step, after the earlier ones of which it tells.

    Args:
        has_host: Some result stays that the list of calls can head. Without one, calls are left out.
    """
    messages, conversation = texts.request.messages, texts.request.conversation
    if messages[step.start].appearance == "note":
        return []
    empty = DroppedStep(gap, tokens_since, words="", calls=[], number=_NO_STEP)
    said = "\n".join(texts.words(i) for i in step.indexes if messages[i].role == "model" and messages[i].has_words)
    said, names = own_notes.without_names(said)
    # A recap's turn calls nothing.
    *earlier, (number, words) = [(None, said)] if step.uses else own_notes.steps_in(said)
    steps, calls = [empty._replace(words=text, number=each) for each, text in earlier], []
    for call in filter(None, (_call(texts, use) for use in step.uses if has_host)):
        if recap := own_notes.recap_in(call.result):
            steps += _steps_of(recap, empty)
        result = recap.rest if recap else call.result
        if own_notes.is_cut_result(result):
            result, listed = own_notes.without_names(result)
            steps.append(empty._replace(tools_names=listed))
        calls.append(call._replace(result=result))
    if step.has_results and not step.uses and words:
        output = "\n".join(texts.words(index) for index in step.indexes if conversation.is_tool_output(index))
        command = "".join(CODE_BLOCK.findall(words)) or words.rstrip().rpartition("\n")[2]
        calls = [
            DroppedCall(
                "",
                command,
                {},
                own_notes.without_names(output.removeprefix(notes.OUTPUT))[0],
                ref=texts.ref(step.start) if texts.recall_tool else "",
            )
        ]
    return [*steps, empty._replace(words=words, calls=calls, number=number, models_names=names)]


def _steps_of(recap: own_notes.EarlierRecap, empty: DroppedStep) -> list[DroppedStep]:
    steps = [empty._replace(tools_names=recap.names, unlisted=recap.unlisted)]
    for place, each in enumerate(recap.calls):
        call = DroppedCall(
            each.tool, each.arguments, each.written, each.result, each.failed, made=each.made, alike=each.alike
        )
        age = empty.tokens_since + _TOKENS_OF_A_STEP * (len(recap.calls) - place)
        steps.append(empty._replace(calls=[call], number=each.step, tokens_since=age))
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

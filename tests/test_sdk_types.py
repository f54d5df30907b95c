"""Every item, block and model in the installed SDKs' types is provided for. A new one fails here until it is."""

import sys
import typing

import pytest
import typing_extensions
from anthropic.types import Model as ClaudeModel
from anthropic.types.beta import BetaContentBlockParam
from google.genai._gaos.types import interactions
from google.genai.types import Part
from openai.types import ChatModel
from openai.types.chat import ChatCompletionContentPartParam
from openai.types.responses import ResponseInputContentParam, ResponseInputItemParam
from openai.types.shared import ResponsesModel

from ctxbudget import Budget, InvalidBudget, count
from tests.support.dialects import ANTHROPIC, CHAT, INTERACTIONS, RESPONSES, prose

WORDS = prose(200)
SEALED = {"encrypted_content", "signature", "data", "file_data", "result", "image_url", "audio_url", "url"}
NAMES = {"id", "call_id", "tool_use_id", "name", "status"}
# These hold nothing that the model reads as text, or nothing whose size can be told from the request.
OPAQUE = {
    "CompactionTrigger", "ItemReference", "BetaRequestToolRemovalBlockParam", "FileSearchCallStepParam",
    "FileSearchResultStepParam", "ProcessingCallStepParam", "ProcessingResultStepParam", "RetrievalResultStepParam",
}  # fmt: skip


def literals(kind):
    kind = getattr(kind, "__value__", kind)
    if typing.get_origin(kind) in (typing.Literal, typing_extensions.Literal):
        return list(typing.get_args(kind))
    return [value for each in typing.get_args(kind) for value in literals(each)]


def shapes(kind):
    kind = getattr(kind, "__value__", kind)
    if typing_extensions.is_typeddict(kind):
        return [kind]
    return [shape for each in typing.get_args(kind) for shape in shapes(each)]


def example(kind, key="", depth=0):
    """A value of a type, with long text wherever text can go. A result for a `caller` would not be read."""
    kind = getattr(kind, "__value__", kind)
    origin, arguments = typing.get_origin(kind), [each for each in typing.get_args(kind) if each is not type(None)]
    if typing_extensions.is_typeddict(kind) and depth < 6:
        fields = typing_extensions.get_type_hints(kind, vars(sys.modules[kind.__module__]))
        return {name: example(field, name, depth + 1) for name, field in fields.items() if name != "caller"}
    if origin in (typing.Literal, typing_extensions.Literal):
        return arguments[0]
    if origin is dict or kind is object:
        return {"key": WORDS}
    if isinstance(origin, type) and origin.__name__ in ("list", "Iterable", "Sequence", "SequenceNotStr"):
        return [example(arguments[0], key, depth)]
    if arguments:
        return max((example(each, key, depth) for each in arguments), key=lambda value: len(str(value)))
    return ("a" if key in NAMES else "QUJD" * 50_000 if key in SEALED else WORDS) if kind is str else None


UNIONS = [
    (RESPONSES, ResponseInputItemParam, lambda item: [item]),
    (RESPONSES, ResponseInputContentParam, lambda block: RESPONSES.user([block])),
    (CHAT, ChatCompletionContentPartParam, lambda block: CHAT.user([block])),
    (ANTHROPIC, BetaContentBlockParam, lambda block: ANTHROPIC.reply([block])),
    (INTERACTIONS, interactions.StepParam, lambda step: [step]),
    (INTERACTIONS, interactions.ContentParam, lambda block: [{"type": "user_input", "content": [block]}]),
]


@pytest.mark.parametrize(("dialect", "union", "as_messages"), UNIONS)
def test_every_type_is_counted_or_listed_as_opaque(dialect, union, as_messages):
    assert shapes(union)
    empty = count(dialect.request(dialect.user("Hi"), tools=()), dialect.api).tokens
    uncounted = set()
    for shape in shapes(union):
        request = dialect.request(dialect.user("Hi") + as_messages(example(shape)), tools=())
        if count(request, dialect.api).tokens < empty + 20:
            uncounted.add(shape.__name__)
    assert uncounted <= OPAQUE, sorted(uncounted - OPAQUE)


def test_every_field_of_a_gemini_part_is_known():
    content = {"text", "function_call", "function_response", "inline_data", "file_data", "thought_signature", "thought"}
    counted_as_words = {"code_execution_result", "executable_code", "tool_call", "tool_response", "audio_transcription"}
    options = {"media_resolution", "video_metadata", "audio_metadata", "document_metadata"}
    opaque = {"part_metadata", "media_processing", "speech_metadata", "spreadsheet_metadata", "image_metadata"}
    assert set(Part.model_fields) <= content | counted_as_words | options | opaque


def test_every_model_has_a_window():
    unpublished = ("gpt-rosalind", "lyria-4")
    unknown = set()
    for model in [
        name for kind in (ChatModel, ResponsesModel, ClaudeModel, interactions.Model) for name in literals(kind)
    ]:
        try:
            Budget(reserved_output=0).room(model)
        except InvalidBudget:
            unknown.add(model)
    assert not {model for model in unknown if not model.startswith(unpublished)}

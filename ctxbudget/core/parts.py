"""What a format reads out of a request, in terms that no provider owns.

Parts only point into the request, by path. Edits are made on the provider's own JSON.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ctxbudget.core.server import UNNAMED, Server

JSON = dict[str, Any]
Path = tuple[str | int, ...]

DOCUMENT = "document"
"""The `value` of `data` that is the text of an attached document."""
DOCUMENT_NAME = "document name"
"""The `value` of `data` that names a document, in a format whose servers count those."""
UNSTREAMED = "unstreamed"
"""The `name` of `thinking` whose signature comes from a reply that was not streamed."""
FAILED, RUNNING = "failed", "running"
"""The `value` of a `result` whose call has failed, or has not ended yet."""
ALL_OR_TEXT = "all or text"
"""The `value` of a `result` that text can replace, but not stand beside."""
CITATIONS = ":citations"
"""The name of a `reference` that brings in the prompt on citing, where others bring in a deferred tool."""

_WRAPPERS = {"output", "result", "content", "response", "text", "return_value"}
"""Keys that say nothing of the text under them, as `error` does."""

Role = Literal["system", "user", "model", "results", "fixed"]
"""`user` is what a person wrote. `fixed` is an item that stands alone and must stay, such as a server's summary."""

PartKind = Literal["text", "data", "call", "result", "thinking", "media", "source", "tools", "reference"]
"""`data` is read by the model as text but is not ours to edit. `source` is a native search result."""


@dataclass(frozen=True, slots=True)
class Media:
    """An attachment. `data` is base64 or a data URL, and None where the provider fetches it.

    Attributes:
        start, end: The seconds, or of a document the pages counted from 0, between which it is read.
        has_text_layer: Text is extracted from it too, as a transcript or from its pages.
        fps: How many of its frames are read per second.
    """

    mime: str
    data: str | bytes | None
    detail: str | None = None
    start: float = 0
    end: float | None = None
    fps: float = 1
    has_text_layer: bool = False


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool definition.

    Attributes:
        builtin: The type of one that the provider defines.
        preview: If it is `deferred`, what the model reads of it, with its name, before it is loaded. None for nothing.
    """

    name: str
    description: str = ""
    schema: Any = None
    builtin: str | None = None
    deferred: bool = False
    strict: bool = False
    extra: Any = None
    preview: str | None = None


@dataclass(slots=True)
class Part:
    """One block of a message.

    Attributes:
        path: Where its text, a result's content or a call's arguments are. () if they may not be edited.
        block: The list entry that holds it, where it may be removed whole. () for text that may be left empty.
        value: By kind. `call`: its arguments, if they are an object. `media`: a `Media`. `tools`: a list of `Tool`.
            `thinking`: the length of its signature. `text`: its citations. `data`: a structured result, the length
            of encrypted content, or DOCUMENT.
        children: A result's content.
        required: The fields of a result that the server needs, and that stay in it when it is cut.
    """

    kind: PartKind
    text: str = ""
    path: Path = ()
    block: Path | None = None
    name: str = ""
    id: str = ""
    value: Any = None
    children: "list[Part] | tuple[()]" = ()
    required: JSON | None = None

    def whole_text(self) -> str:
        """Its own text and, for a result, that of its content."""
        # An object with one string in it may be only a wrapper, for a format whose results must be objects.
        for value in (child.value for child in self.children[:1] if isinstance(child.value, dict)):
            if len(value) == 1 and value.keys() <= _WRAPPERS and isinstance(inner := next(iter(value.values())), str):
                return inner
        # Marked strings inside a structured result are listed again on their own, with an empty `block`.
        return "\n".join(
            part.text for part in (self, *self.children) if part.text and (part is self or part.block != ())
        )


@dataclass(slots=True)
class Content:
    """What one message holds.

    Attributes:
        answers: Ids of calls that it answers without being a result that we may clear.
        restarts: The server ignores everything before this message.
        expires: The server stops showing it at the next user turn.
        held: It stands for content that the server holds.
        needs_repair: A cut elsewhere can make it invalid, so the format has to `repair` the request.
        programs_calls: Ids of calls that the model's running program makes. Their results never reach the model.
        needs_reasoning: It is valid only with the reasoning of its response, and cannot be unlinked from that.
    """

    role: Role
    parts: list[Part]
    name: str = ""
    answers: tuple[str, ...] = ()
    restarts: bool = False
    expires: bool = False
    held: bool = False
    needs_repair: bool = False
    programs_calls: tuple[str, ...] = ()
    needs_reasoning: bool = False

    @property
    def is_unusual(self) -> bool:
        """Whether any of the last six is set."""
        return (
            self.restarts
            or self.expires
            or self.held
            or self.needs_repair
            or self.needs_reasoning
            or bool(self.programs_calls)
        )


class Run(NamedTuple):
    """One run of a model over a request's prompt.

    Attributes:
        model: "" is the request's own, or one that the server chooses.
        max_output: None is the request's own.
        added: Tokens that the server puts into its prompt.
    """

    model: str = ""
    max_output: int | None = None
    added: int = 0


@dataclass(frozen=True, slots=True)
class Settings:
    """Everything in a request besides its system prompt and messages.

    Attributes:
        choice: `auto`, `none`, `any`, or `tool` when `chosen` names one.
        thinking: The provider's word for the thinking mode, or "" when it is off.
        carries_thinking: Whether earlier turns' reasoning is read, if the request says.
        resolution: The detail of media that state none of their own.
        held: The server adds context that is not in the body.
        follows: The server's name for that context: a reply, a conversation or a cache.
        extends: The server adds this request and its reply to what `follows` names.
        stored: The server keeps the reply, so that a later request can follow it.
        keeps_head: What the server keeps includes the system prompt and the tools.
        replayable: The caller's SDK can send the whole history in place of following it.
        cache_marks: Settings outside the messages that make the provider write to its cache.
        managed: The server has been asked to shorten the context itself.
        asks_for_summary: Of itself, so it goes out whole unless the server or `max_cost` forbids that.
        takes_max_output: Its route has a limit on the reply.
        learned_limit_name: The name that the server has been seen to want for that limit, where it has two.
        offers_recall: ctxbudget has added the recall tool, so the caller does not know it.
        resumes: It is a further hop of the previous request, and needs the same cuts.
        restarts: The server ignores what stands before its own summary.
        variables: The text that fills in a prompt that the server holds.
        variant: What selects another price list. See `Usage.variant`.
        replies: How many are asked for.
        prediction: Text that the reply is expected to have. What of it goes unused is billed as output.
        modalities: Those besides text in which the model may reply, in lower case.
        other_runs: What may be run and billed as well: fallbacks, an advisor, the server's own compaction.
    """

    tools: Any = None
    schema: Any = None
    choice: str = "auto"
    chosen: str = ""
    parallel: bool = True
    thinking: str = ""
    carries_thinking: bool | None = None
    resolution: str | None = None
    max_output: int | None = None
    held: bool = False
    follows: str | None = None
    extends: bool = False
    stored: bool = False
    keeps_head: bool = False
    replayable: bool = False
    cache_marks: tuple[Any, ...] = ()
    managed: bool = False
    asks_for_summary: bool = False
    takes_max_output: bool = True
    learned_limit_name: str = ""
    offers_recall: bool = False
    resumes: bool = False
    restarts: bool = True
    variables: str = ""
    variant: tuple[tuple[str, str], ...] = ()
    replies: int = 1
    prediction: str = ""
    modalities: tuple[str, ...] = ()
    other_runs: tuple[Run, ...] = ()
    server: Server = UNNAMED

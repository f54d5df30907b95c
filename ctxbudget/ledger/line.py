"""One line of the call log. `schemas/call.schema.json` is made from these types."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

VERSION: Literal[1] = 1

_RFC_3339 = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:?\d\d)$"

Status = Literal["ok", "no_usage", "refused", "failed", "cancelled", "abandoned"]
Stop = Literal["cap", "max_repeats", "store"]
"""What refused a call whatever its size or, in `observe` mode, would have."""
Tokens = Annotated[int, Field(ge=0, le=10**15)]
Dollars = Annotated[str, Field(pattern=r"^\d{1,15}(\.\d+)?$")]
"""A decimal number as text, so that no digit is lost."""


class SizeLine(TypedDict):
    """A prompt's estimated size, its upper bound, and the level of counting that gave them."""

    tokens: Tokens
    upper: Tokens
    level: str


class SectionLine(TypedDict):
    """One section in tokens, and as shares of the room. Providers report only a total: `actual` is apportioned."""

    budgeted: Tokens | None
    requested: Tokens
    sent: Tokens | None
    actual: Tokens | None
    budgeted_share: float | None
    requested_share: float | None
    sent_share: float | None
    actual_share: float | None


class CutLine(TypedDict):
    """Cuts of one kind in one section. `new` ones were made on this call."""

    section: str
    action: str
    reason: str
    tokens: Tokens
    count: Tokens
    first: int
    last: int
    new: bool
    cache_lost: Tokens


class UsageLine(TypedDict):
    """What the provider reported. `input` is uncached, and `output` includes `reasoning`."""

    input: Tokens
    cache_read: Tokens
    cache_write: Tokens
    output: Tokens
    reasoning: Tokens
    web_searches: Tokens


class RefusalLine(TypedDict):
    """Why the call was refused or, in `observe` mode, would have been."""

    section: str
    tokens: Tokens
    limit: Tokens
    cause: str


class ForecastLine(TypedDict):
    """The cost as planned."""

    expected: Dollars
    worst: Dollars
    crosses_cliff: bool


class BreakLine(TypedDict):
    """Where the caller's own prefix changed."""

    section: str
    where: str
    change: str


class SummaryLine(TypedDict):
    """One call of the summarizer. Its cost is not part of the line's `cost`."""

    model: str | None
    usage: UsageLine | None
    cost: Dollars | None


class ToolLine(TypedDict):
    """The tool whose results take most of the prompt that was sent."""

    name: str
    tokens: Tokens


class LocalLine(TypedDict):
    """The request that came in, by the local count, as cuts are. `new` is its end from the model's last response on."""

    tokens: Tokens
    new: Tokens


class CapLine(TypedDict):
    """One allowance after the call. Its amounts are decimal text, in dollars, tokens or calls.

    It is `reached` if its cap refused the call or, in `observe` mode, would have.
    """

    name: str
    unit: str
    owner: dict[str, str | None]
    limit: str
    spent: str
    left: str
    resets: str | None
    reached: NotRequired[bool]


class Line(TypedDict):
    """One call through ctxbudget. What is not known is null, never zero. Later releases may add keys."""

    version: Literal[1]
    id: str
    time: Annotated[str, Field(pattern=_RFC_3339)]
    status: Status
    error: str | None
    api: str
    model: str
    mode: str
    tags: dict[str, str]
    room: Tokens | None
    reserved_output: Tokens
    max_output: Tokens | None
    compact_at: Annotated[float, Field(gt=0, le=1)]
    requested: SizeLine | None
    sent: SizeLine | None
    actual: Tokens | None
    actual_split: Literal["apportioned"]
    sections: dict[str, SectionLine]
    cuts: list[CutLine]
    refusal: RefusalLine | None
    cache_break: BreakLine | None
    events: list[str]
    usage: UsageLine | None
    forecast: ForecastLine | None
    cost: Dollars | None
    cost_by_bucket: dict[str, Dollars] | None
    summaries: list[SummaryLine]
    preflight_ms: float
    duration_ms: float
    # Release 0.1 wrote none of these.
    too_long: NotRequired[bool]
    question_tokens: NotRequired[Tokens | None]
    largest_tool: NotRequired[ToolLine | None]
    conversation: NotRequired[str | None]
    caps: NotRequired[list[CapLine]]
    stop: NotRequired[Stop | None]
    settles: NotRequired[str | None]
    loaded_tools: NotRequired[list[str]]
    just_loaded: NotRequired[list[str] | None]
    local: NotRequired[LocalLine | None]
    summaries_or_recall: NotRequired[bool]

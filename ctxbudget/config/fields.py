"""The kinds of value that a budget's keys take."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

_MOST_TOKENS = 10**10
# JSON does not tell 8000.0 from 8000.
WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
Tokens = Annotated[int, Field(strict=True, ge=0, le=_MOST_TOKENS), WHOLE]
SomeTokens = Annotated[int, Field(strict=True, gt=0, le=_MOST_TOKENS), WHOLE]
Share = Annotated[float, Field(strict=True, gt=0, le=1)]
Dollars = Annotated[Decimal, Field(ge=0)]
_DEAREST_TOKEN = Decimal("0.01")
"""Dollars. It is over ten times the price of any model's token, and under that of any million."""


def _per_token(price: Decimal) -> Decimal:
    if price > _DEAREST_TOKEN:
        raise ValueError(f"is in dollars per token. For ${price} per million tokens, write {price / 10**6:f}.")
    return price


PerToken = Annotated[Dollars, AfterValidator(_per_token)]


def _tokens_or_share(value: Any) -> int | float:
    if isinstance(value, float) and 0 < value <= 1:
        return value
    if type(value) in (int, float) and 0 <= value <= _MOST_TOKENS and value == int(value):
        return int(value)
    raise ValueError(f"must be a whole number of tokens, such as 8000, or a share, such as 0.4; got {value!r:.60}.")


_TOKENS_SCHEMA = {"type": "integer", "minimum": 0, "maximum": _MOST_TOKENS}
_SHARE_SCHEMA = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
Ceiling = Annotated[
    int | float, BeforeValidator(_tokens_or_share), WithJsonSchema({"anyOf": [_TOKENS_SCHEMA, _SHARE_SCHEMA]})
]


class Table(BaseModel):
    """Keys that are checked, and then frozen."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

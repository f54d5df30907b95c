"""Tell roughly what script a prompt is in. An unknown tokenizer may split one several times as finely as another."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from ctxbudget.core.message import Message
from ctxbudget.core.parts import Part

_SAMPLED_CHARACTERS = 200
_STEPS = 5
"""Prompts count as alike if the same script has the same share of them, in fifths."""


def script_of(parts: Iterable[Part]) -> tuple[str, float] | None:
    """The commonest script beyond ASCII in some parts, as Unicode's names begin, and its share of their text."""
    text = "".join(each.text for part in parts for each in (part, *part.children))
    if text.isascii():
        return None
    sample = text[:: len(text) // _SAMPLED_CHARACTERS + 1]
    scripts = Counter(unicodedata.name(each, "").partition(" ")[0] for each in sample if not each.isascii())
    return (scripts.most_common(1)[0][0], scripts.total() / len(sample)) if scripts else None


def mix_of_scripts(messages: list[Message]) -> str:
    """A name that is equal for prompts with a like mix, and "" for one that is nearly all ASCII."""
    tokens: Counter[str] = Counter()
    for message in messages:
        if message.script:
            tokens[message.script[0]] += round(message.script[1] * message.size.tokens)
    if not tokens:
        return ""
    step = round(_STEPS * tokens.total() / max(sum(message.size.tokens for message in messages), 1))
    return f"{tokens.most_common(1)[0][0]} {step}" if step else ""

"""Fit the framing terms, the bounds and Gemini's ratio table to recorded usage.

    python -m scripts.fit_frames tables     # with the `fit` extra
    python -m scripts.fit_frames

A count is a sum of terms (`ctxbudget/counters/renderers/`), so fitting is a linear programme: least absolute
relative error, with each term pulled towards its prior. Every source has about the same say however many
near-duplicates it recorded. The bounds are a second programme, for a high quantile of what is left.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from ctxbudget.core.parts import CITATIONS
from ctxbudget.counters import text
from ctxbudget.counters.local import has_system_prompt, read_request
from ctxbudget.counters.profile import profile_for
from ctxbudget.counters.renderers import RENDERERS
from ctxbudget.counters.tally import Tally
from scripts import recordings

Terms = dict[str, float]
PRIORS = json.loads(Path(__file__).with_name("priors.json").read_bytes())
PULL, FIRM_PULL = 4e-4, 1e-2
FIRM = ("text.", "message.", "request", "call.name", "tools.chosen_name")
"""Terms whose priors are published or follow from a tokenizer."""
SIGNED = ("tool.", "tools", "schema.", "call.after_text", "text.further")
"""Terms that correct our own rendering, and so may be negative."""
BOUND_ODDS = 60
# How Gemini's tokenizer parts from o200k. Each is a count per o200k token.
GEMINI_TRAITS = {
    "text.further_digit": lambda token: len(token) - 1 if token.isdigit() else 0,
    "text.sign_before_word": lambda token: bool(re.match(r"[^\w\s]\w", token)),
    "text.underscore_before_word": lambda token: bool(re.match(r"_[^\W_]", token)),
    "text.sign_before_newline": lambda token: bool(re.search(r"\S\n", token)),
    "text.newline_beside_blank": lambda token: bool(re.search(r" \n|\n ", token)),
    "text.third_sign": lambda token: min(max(len(token.strip()) - 2, 0), 3) if not re.search(r"\w", token) else 0,
    "text.apostrophe": lambda token: bool(re.search(r"\w['\u2019]\w", token)),
    "text.word_fragment": lambda token: token.isascii() and token.isalpha() and token.islower(),
}


@dataclass
class Row:
    """One recorded call, as the amount of each term in it."""

    call: dict[str, Any]
    frame: str
    known: float
    slack: float
    amounts: Terms
    weight: float = 1.0

    def estimate(self, terms: Terms) -> float:
        return self.known + sum(terms.get(k, 0) * n for k, n in self.amounts.items() if not k.startswith("bound."))

    def upper(self, terms: Terms) -> float:
        allowances = sum(terms.get(k, 0) * n for k, n in self.amounts.items() if k.startswith("bound."))
        return self.estimate(terms) * (1 + terms["bound.token"]) + self.slack + allowances


class Trace(Tally):
    """A tally that notes the amount of each term instead of pricing it."""

    amounts: Counter[str]

    def add(self, term: str, times: float = 1) -> None:
        self.amounts[term] += times

    bound = add


def trace(call: dict[str, Any], traits: dict[str, np.ndarray] | None) -> Row:
    """Walk a request as the counter does."""
    counted = read_request(call["request"], call["api"], call["model"], None)
    profile, fmt, conversation = counted.profile, counted.fmt, counted.conversation
    tally = Trace(profile)
    renderer, settings = RENDERERS[profile.style](tally, counted.settings.resolution), counted.settings
    tally.amounts = Counter()
    if traits and profile.style == "gemini":

        def text_as_traits(value: str) -> float:
            ids = [token for part in text.token_ids(value) for token in part]
            tally.amounts.update({name: float(trait[ids].sum()) for name, trait in traits.items()})
            tally.tokens += len(ids)
            return len(ids)

        tally.text = text_as_traits
    expired = {expiry.message: expiry for due in conversation.expiries.values() for expiry in due}
    for index in [*conversation.preamble, *range(conversation.start, len(counted.items))]:
        if index in expired and expired[index].hidden:
            continue
        renderer.message(content := fmt.read(counted.items[index]))
        for part in content.parts:
            if part.kind != "thinking" or index not in expired:
                for each in (part, *part.children):
                    renderer.part(each)
    tools, system = list(fmt.tools(settings.tools)), has_system_prompt(counted.items, counted.messages)
    renderer.request(settings)
    renderer.head(tools, settings.schema, settings, system=system, citations=CITATIONS in conversation.loads)
    renderer.definitions([tool for tool in tools if tool.deferred and tool.name in conversation.loads])
    return Row(call, profile.frame, tally.tokens, tally.slack, {k: n for k, n in tally.amounts.items() if n})


def usable(call: dict[str, Any]) -> bool:
    """Whether all that was billed is in the body, or in a tool that the provider defines the same way each time."""
    if "opaque_reasoning" in call["tags"]:
        return False  # Identical requests are recorded with and without their reasoning billed.
    if call["host"] == "vertex" and call["api"] == "gemini.generate" and "tools" in call["tags"]:
        return False  # Vertex bills less for tools than the Developer API, and a body does not say which it is for.
    hidden = {"server_state", "remote_media", "pro_mode"} & {*call["tags"]}
    only_definitions = "server_tools" in call["tags"] and not hidden and not call.get("suspect")
    if only_definitions and not call["countable"]:
        size = read_request(call["request"], call["api"], call["model"], None).fmt.reply(call["usage"]).size
        return size is not None and call["api"] == "anthropic.messages"
    return bool(call["countable"])


def traced(calls: Sequence[dict[str, Any]], traits: dict[str, np.ndarray] | None = None) -> list[Row]:
    rows = [trace(call, traits) for call in calls if usable(call)]
    sizes = Counter((row.frame, row.call["source"]) for row in rows)
    return [replace(row, weight=sizes[row.frame, row.call["source"]] ** -0.5) for row in rows]


def prior_for(frame: str) -> Terms:
    """Priors are by pattern, and later ones refine earlier ones."""
    return {k: v for pattern, terms in PRIORS.items() if re.match(pattern, frame) for k, v in terms.items()}


def quantile_fit(
    amounts: list[Terms], targets: np.ndarray, under: np.ndarray, over: np.ndarray, prior: Terms, *, floor: bool
) -> Terms:
    """Terms that minimise the cost of falling `under` or `over` each target, and of leaving the prior."""
    names = sorted({name for row in amounts for name in row})
    matrix = sparse.csr_matrix([[row.get(name, 0) for name in names] for row in amounts])
    start = np.array([prior.get(name, 0) for name in names])
    typical = np.array([np.median(column.data) for column in matrix.T])
    pull = np.array([FIRM_PULL if name.startswith(FIRM) else PULL for name in names]) * typical
    identity = sparse.identity(len(amounts))
    signed = [name.startswith(SIGNED) for name in names]
    down = [0 if floor else None if free else max(value, 0) for free, value in zip(signed, start, strict=True)]
    result = linprog(
        np.concatenate([pull, pull, under, over]),
        A_eq=sparse.hstack([matrix, -matrix, identity, -identity]),
        b_eq=targets - matrix @ start,
        bounds=[(0, None)] * len(names) + [(0, most) for most in down] + [(0, None)] * (2 * len(amounts)),
    )
    values = start + result.x[: len(names)] - result.x[len(names) : 2 * len(names)]
    return prior | {name: round(float(value), 3) + 0.0 for name, value in zip(names, values, strict=True)}


def fit_frame(rows: list[Row], prior: Terms) -> Terms:
    """Fit one frame's terms, then its bounds."""
    scale = np.array([row.weight / (row.call["input_tokens"] + 100) for row in rows])
    actual = np.array([row.call["input_tokens"] for row in rows], float)
    sizes = [{k: n for k, n in row.amounts.items() if not k.startswith("bound.")} for row in rows]
    terms = quantile_fit(sizes, actual - [row.known for row in rows], scale, scale, prior, floor=False)
    estimates = np.array([row.estimate(terms) for row in rows])
    # Tools that the provider runs, and attachments, have allowances that are set and not fitted.
    odds = [BOUND_ODDS * (row.call["countable"] and not recordings.MEDIA & {*row.call["tags"]}) for row in rows]
    allowances = [{k: n for k, n in row.amounts.items() if k.startswith("bound.")} for row in rows]
    left = actual - estimates * (1 + terms["bound.token"]) - [row.slack for row in rows]
    return quantile_fit(allowances, left, scale * odds, scale, terms, floor=True)


def fit(rows: list[Row]) -> dict[str, Terms]:
    """Every frame. One with few recordings starts from the fit of the frame that it is `like`."""
    by_frame: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_frame[row.frame].append(row)
    frames: dict[str, Terms] = {}
    for frame, like in FRAMES.items():
        prior = prior_for(frame)
        if like:
            own = {k: v for k, v in prior.items() if k in PRIORS.get(f"{frame}$", {}) or k.startswith("bound.")}
            prior = frames[like] | own
        frames[frame] = fit_frame(by_frame[frame], prior) if by_frame[frame] else prior
    return frames


FRAMES = {
    "generic": None,
    "gpt4o.chat": None,
    "gpt4.chat": "gpt4o.chat",
    "gpt5.chat": None,
    "o.chat": "gpt4o.chat",
    "gpt4o.responses": None,
    "gpt4.responses": "gpt4o.responses",
    "gpt5.responses": None,
    "o.responses": "gpt5.responses",
    "claude3": None,
    "claude4": "claude3",
    "claude45": "claude4",
    "claude47": "claude45",
    "gemini20": None,
    "gemini25": None,
    "gemini3": None,
}


def write_tables(calls: Sequence[dict[str, Any]]) -> None:
    """Convert o200k tokens to Gemini's, and bound them for a tokenizer that is not known."""
    vocabulary = text.encoding("o200k_base")
    tokens = [vocabulary.decode_single_token_bytes(i).decode(errors="replace") for i in range(vocabulary.n_vocab)]
    traits = {name: np.array([trait(token) for token in tokens], float) for name, trait in GEMINI_TRAITS.items()}
    if not (text.DATA / "gemini.ratios.gz").exists():
        text.write_table(text.DATA / "gemini.ratios.gz", [1] * len(tokens), [0] * len(tokens))
    own = [call for call in calls if profile_for(call["model"], call["api"]).frame == "gemini25"]
    terms = fit_frame(traced(own, traits), prior_for("gemini25"))
    print({name: terms[name] for name in traits})
    gemini = np.maximum(1 + sum(terms[name] * trait for name, trait in traits.items()), 0.5)
    # Over 501 languages Gemini's tokenizer gives up to 1.18 times o200k at p95. The recordings are in English.
    foreign = np.array([0.25 * (not token.isascii()) for token in tokens]) + 0.2 * traits["text.word_fragment"]
    text.write_table(text.DATA / "gemini.ratios.gz", gemini.tolist(), foreign.tolist())
    # An unknown tokenizer is taken to be no worse than the worse of two known ones, and a little.
    claude = np.array([cell & 0xFFFFFFFF for cell in text.table("claude3")]) / text.TABLE_UNIT
    slack = np.maximum(np.maximum(claude, gemini) - 1, 0)
    text.write_table(text.DATA / "unknown.ratios.gz", [1] * len(tokens), slack.tolist())


if __name__ == "__main__":
    import sys

    if sys.argv[1:] == ["tables"]:
        write_tables(recordings.load("calls"))
    else:
        fitted = fit(traced(recordings.load("calls")))
        kept = {
            frame: {k: v for k, v in sorted(terms.items()) if v and k not in GEMINI_TRAITS}
            for frame, terms in fitted.items()
        }
        content = {"rebuild": "python -m scripts.fit_frames", "frames": kept}
        (text.DATA / "frames.json").write_text(json.dumps(content, indent=1) + "\n")

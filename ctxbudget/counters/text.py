"""Tokens in a string: tiktoken on bundled vocabularies, converted by table for other tokenizers."""

import base64
import functools
import gzip
import hashlib
import os
import re
import struct
import threading
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import tiktoken

T = TypeVar("T")
DATA = Path(__file__).with_name("data")

TextCounter = Callable[[str], tuple[float, float]]
"""Gives a text's tokens, and how many more it could be."""

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# The hashes and split patterns that tiktoken publishes for these vocabularies.
_VOCABULARIES = {
    "o200k_base": (
        "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
    "cl100k_base": (
        "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]"
        r"|\s+(?!\S)|\s",
    ),
}
# tiktoken panics on a run of about a million blanks, so long texts are encoded in slices.
_SLICE = 1 << 15
_WORD_END = re.compile(r"\S(?= )")
TABLE_UNIT = 32
_loading = threading.Lock()


def _renew_lock() -> None:
    """A thread that was loading at a fork does not exist in the child."""
    global _loading
    _loading = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _loaded_once(load: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a loader so that threads arriving together do not each build their own 76 MB copy."""
    loaded: dict[str, T] = {}

    @functools.wraps(load)
    def get(name: str) -> T:
        if name not in loaded:
            with _loading:
                if name not in loaded:
                    loaded[name] = load(name)
        return loaded[name]

    return get


@_loaded_once
def encoding(name: str) -> "tiktoken.Encoding":
    """A bundled vocabulary. Nothing is downloaded, and tiktoken's cache is not touched."""
    import tiktoken

    expected, pattern = _VOCABULARIES[name]
    data = gzip.decompress((DATA / f"{name}.tiktoken.gz").read_bytes())
    if hashlib.sha256(data).hexdigest() != expected:
        raise RuntimeError(f"The bundled {name} vocabulary is damaged. Reinstall ctxbudget.")
    ranks = {base64.b64decode(token): rank for rank, token in enumerate(data.split()[::2])}
    return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def write_table(path: Path, ratios: Sequence[float], slack: Sequence[float]) -> None:
    """Save how many tokens of another tokenizer each o200k token is, and how many more it could be."""
    cells = [round(value * TABLE_UNIT) for value in (*ratios, *slack)]
    path.write_bytes(gzip.compress(struct.pack(f"<{len(cells)}H", *cells), mtime=0))


@_loaded_once
def table(name: str) -> list[int]:
    """Ratio and slack share one integer, so that one pass over a text sums both."""
    data = gzip.decompress((DATA / f"{name}.ratios.gz").read_bytes())
    cells = struct.unpack(f"<{len(data) // 2}H", data)
    half = len(cells) // 2
    shared: dict[int, int] = {}
    packed = (ratio | slack << 32 for ratio, slack in zip(cells[:half], cells[half:], strict=True))
    return [shared.setdefault(cell, cell) for cell in packed]


def token_ids(text: str, vocabulary: str = "o200k_base") -> Iterator[list[int]]:
    """A text's token ids, slice by slice. Slices end between words where they can, which changes no id."""
    encode = encoding(vocabulary).encode_ordinary
    start = 0
    while len(text) - start > _SLICE:
        word_end = _WORD_END.search(text, start + _SLICE // 2, start + _SLICE)
        end = word_end.end() if word_end else start + _SLICE
        yield encode(text[start:end])
        start = end
    yield encode(text[start:])


def _exact(vocabulary: str, text: str) -> tuple[float, float]:
    if len(text) <= _SLICE:
        return len(encoding(vocabulary).encode_ordinary(text)), 0
    return sum(map(len, token_ids(text, vocabulary))), 0


def _composed(text: str) -> str:
    """Claude reads text in NFC. Normalising takes quadratic time on a long run of accents, so it goes in pieces."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize("NFC", text[start : start + 1024]) for start in range(0, len(text), 1024))


def _converted(name: str, text: str) -> tuple[float, float]:
    ratios, text = table(name), _composed(text)
    tokens = slack = 0
    for ids in token_ids(text) if len(text) > _SLICE else [encoding("o200k_base").encode_ordinary(text)]:
        total = sum([ratios[token] for token in ids])
        tokens += total & 0xFFFFFFFF
        slack += total >> 32
    return tokens / TABLE_UNIT, slack / TABLE_UNIT


def text_counter(name: str) -> TextCounter:
    """The counter for a bundled vocabulary or ratio table."""
    return functools.partial(_exact if name in _VOCABULARIES else _converted, name)

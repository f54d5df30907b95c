"""Price every o200k token in Claude tokens, for both tokenizer generations.

    scripts/corpus.sh CORPUS
    python scripts/fit_claude_text.py CORPUS      # Python 3.12+, with the `fit` extra

`ctok` is the teacher. A token starts at what it costs on its own, corrected per script and word
position, and then moves as far as running text supports (ridge regression). Its slack is what it
would cost more as a whole word, plus a share of its price, both fading as it is seen more often.
"""

import base64
import gzip
import json
import random
import re
import sys
import sysconfig
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ctok
import numpy as np
import polib
from scipy import sparse
from scipy.sparse.linalg import lsqr

from ctxbudget.counters.text import DATA, encoding, write_table

GENERATIONS = {"claude3": "3.0", "claude47": "4.8"}
CHARS_PER_SOURCE = {"code": 5_000_000, "data": 2_000_000, "fortunes": 700_000, "markdown": 3_000_000}
CHARS_ELSEWHERE = 250_000
RIDGE = 0.25


def documents(corpus: Path) -> Iterator[tuple[str, str]]:
    """Yield (source, text). Each source gets a quota, so that no language drowns the others."""
    share = corpus / "root/usr/share"
    for path in sorted(corpus.glob("root/**/LC_MESSAGES/*.mo")):
        try:
            entries = [entry.msgstr for entry in polib.mofile(str(path))]
        except (OSError, ValueError):
            continue
        sentences = [re.sub(r"[_~&]", "", entry) for entry in entries if len(entry) > 20]
        yield f"messages/{path.parts[-3]}", " ".join(sentences)
    for path in sorted(share.glob("help/*/*/*.page")):
        paragraphs = re.findall(r"<p>(.*?)</p>", path.read_text(), re.S)
        yield f"help/{path.parts[-3]}", "\n".join(" ".join(re.sub("<.*?>", "", p).split()) for p in paragraphs)
    for path in sorted(share.glob("games/fortunes/**/*")):
        if path.is_file() and path.suffix not in (".dat", ".u8"):
            text = re.sub(r"\x1b\[[\d;]*m", "", path.read_text(errors="ignore"))
            yield f"fortunes/{path.parent.name}", text.replace("\n%\n", "\n\n")
    for path in sorted(share.glob("man/**/*.gz")):
        if not path.is_symlink():
            lines = gzip.decompress(path.read_bytes()).decode(errors="ignore").splitlines()
            prose = " ".join(line for line in lines if not line.startswith((".", "'")))
            yield f"man/{path.parts[-3]}", re.sub(r"\\f.|\\", "", prose)
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("**/*.py"))[::3]:
        yield "code/python", path.read_text(errors="ignore")
    for path in sorted(corpus.glob("npm/node_modules/**/*")):
        source = {".md": "markdown/npm", ".ts": "code/typescript", ".json": "data/json"}.get(path.suffix)
        if source and path.is_file():
            text = path.read_text(errors="ignore")[:30_000]
            yield source, text
            if path.name == "package.json":
                yield "data/inline", json.dumps(json.loads(path.read_text()))
                yield "data/compact", json.dumps(json.loads(path.read_text()), separators=(",", ":"))
    yield from machine_text()


def machine_text() -> Iterator[tuple[str, str]]:
    """What tools return and no book holds: identifiers, numbers, encodings."""
    rng = random.Random(0)
    for _ in range(3000):
        yield "base64/", base64.b64encode(rng.randbytes(150)).decode()
        yield "ids/", f"{uuid.UUID(int=rng.getrandbits(128))} {rng.randbytes(12).hex()}\n"
        row = [rng.randrange(10 ** rng.randrange(1, 9)), round(rng.uniform(0, 900), 2), f"2026-{rng.randrange(12):02}"]
        yield "numbers/", rng.choice([json.dumps(row), ",".join(map(str, row)), " | ".join(map(str, row))]) + "\n"


def samples(corpus: Path) -> list[str]:
    """Cut each source into short runs of whole words."""
    rng = random.Random(0)
    runs: dict[str, list[str]] = defaultdict(list)
    for source, raw in documents(corpus):
        text = unicodedata.normalize("NFC", raw)
        runs[source] += re.findall(r"(?s).{60,90}?(?<=\S)(?= )|.{1,90}", text)
    chosen = []
    for source, found in runs.items():
        unique = sorted(set(found))
        rng.shuffle(unique)
        chosen += unique[: CHARS_PER_SOURCE.get(source.split("/")[0], CHARS_ELSEWHERE) // 70]
    return chosen


def in_context(text: str, version: str) -> int:
    """Claude's tokens for `text` between two words, free of a message's first and last token."""
    return ctok.token_count(f"a{text} a", version) - ctok.token_count("a a", version)


def kind_of(raw: bytes) -> str:
    """A token's script and position in a word."""
    try:
        text = raw.decode()
    except UnicodeDecodeError:
        return f"bytes{len(raw)}"
    letters = [char for char in text if char.isalpha()]
    if not letters:
        return "digits" if text.isdigit() else "space" if text.isspace() else f"signs{text.isascii()}"
    script = unicodedata.name(letters[-1], "?").split()[0]
    return f"{script}{text[0] == ' '}{text[0].isalpha()}{text.isascii()}{letters[0].isupper()}"


def fit(name: str, texts: list[str]) -> None:
    version = GENERATIONS[name]
    vocabulary = encoding("o200k_base")
    tokens = [vocabulary.decode_single_token_bytes(i) for i in range(vocabulary.n_vocab)]
    words = [raw.decode(errors="ignore") for raw in tokens]
    alone = np.array([in_context(f" {w}" if w[:1].isalpha() else w, version) for w in words], float)
    texts = [text if text[0] == " " else f" {text}" for text in texts]
    rows = [vocabulary.encode_ordinary(text) for text in texts]
    lengths = np.array([len(row) for row in rows])
    weight = 1 / np.sqrt(lengths)
    counts = sparse.csr_matrix(
        (np.repeat(weight, lengths), np.concatenate(rows), np.concatenate([[0], lengths.cumsum()])),
        shape=(len(rows), len(tokens)),
    )
    truth = np.array([in_context(text, version) for text in texts]) * weight

    kinds = np.unique([kind_of(raw) for raw in tokens], return_inverse=True)[1]
    member = sparse.csr_matrix((np.ones(len(tokens)), (np.arange(len(tokens)), kinds)))
    shared = sparse.hstack([member, sparse.diags(alone) @ member]).tocsr()
    prior = np.maximum(alone, 1)
    prior += shared @ lsqr(counts @ shared, truth - counts @ prior, damp=1.0)[0]
    blank = np.array([word.isspace() and len(word) > 12 for word in words])
    prior[blank] = alone[blank]
    price = np.maximum(prior + lsqr(counts, truth - counts @ prior, damp=RIDGE, iter_lim=400)[0], 0.05)

    seen = np.bincount(np.concatenate(rows), minlength=len(tokens))
    whole = np.array([word.isspace() or word[:1] == " " for word in words])
    slack = whole * np.maximum(alone - price, 0) / (1 + seen / 200) + 0.15 * price / (1 + seen / 20)
    write_table(DATA / f"{name}.ratios.gz", price.tolist(), slack.tolist())


if __name__ == "__main__":
    corpus_texts = samples(Path(sys.argv[1]))
    with ProcessPoolExecutor() as pool:
        list(pool.map(fit, GENERATIONS, [corpus_texts] * len(GENERATIONS)))

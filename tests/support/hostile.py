"""Hostile requests, each planned in a process of its own under caps on CPU time and memory."""

import base64
import io
import json
import multiprocessing
import struct
import zlib
from concurrent.futures import ProcessPoolExecutor

from ctxbudget import Budget, CtxBudgetError, count, pinned, plan, retrieval
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, agent, chat
from tests.support.scale import sized


def said(text):
    return lambda d: d.request(d.user("Q") + d.step("1", text()))


def digested(text):
    """The text is an old result and an old argument: in a digest for Chat, and in the record for the others."""

    def request(dialect):
        step = json.dumps(dialect.step("1", text())).replace('{"query": "orders"}', json.dumps({"query": text()}))
        later = agent(dialect, 1)[1:] + (chat(dialect, 220) if dialect is not CHAT else [])
        return dialect.request(dialect.user("Q") + json.loads(step) + later)

    return request


def attached(mime, data):
    def request(dialect):
        encoded = base64.b64encode(data()).decode()
        block = {
            CHAT: {"type": "file", "file": {"file_data": f"data:{mime};base64,{encoded}"}},
            ANTHROPIC: {
                "type": "image" if "image" in mime else "document",
                "source": {"type": "base64", "data": encoded},
            },
            GEMINI: {"inlineData": {"mimeType": mime, "data": encoded}},
        }[dialect]
        return dialect.request([{"role": "user", "parts" if dialect is GEMINI else "content": [block]}])

    return request


def huge_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 2**31 - 1, 2**31 - 1, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


def pdf_bomb():
    import pypdf

    writer, stream = pypdf.PdfWriter(), pypdf.generic.StreamObject()
    stream.set_data(b"(a) Tj " * 10_000_000)
    writer.add_blank_page(612, 792).replace_contents(stream.flate_encode())
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def with_schema(schema):
    def request(dialect):
        tool = {"name": "f", "parameters": schema(), "input_schema": schema()}
        wrapped = {
            CHAT: {"type": "function", "function": tool},
            ANTHROPIC: tool,
            GEMINI: {"functionDeclarations": [tool]},
        }
        return {**dialect.request(dialect.user("Q")), "tools": [wrapped[dialect]]}

    return request


def doubling_references():
    nodes = {f"n{i}": {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/n{(i + 1) % 40}"})} for i in range(40)}  # noqa: RUF024
    return {"$defs": nodes, "$ref": "#/$defs/n0"}


def cyclic():
    node = {"type": "object"}
    node["properties"] = {"left": node, "right": node}
    return node


def nested(depth):
    value = "x"
    for _ in range(depth):
        value = [value]
    return value


def tiny_messages(number):
    return lambda d: d.request(
        [m for n in range(number // 2) for m in d.user(f"q{n}") + d.reply(f"a{n}")] + d.user("Q")
    )


N = sized(200, 1000)
"""Scales the long texts, which at full size have about a million characters."""
# Each case, and what the outcome must say.
CASES = {
    "a million spaces": (said(lambda: " " * 1000 * N + "x"), "planned"),
    "a million letters": (said(lambda: "a" * 1000 * N), "planned"),
    "a million accents": (said(lambda: "a" + "\u0301\u0316" * 500 * N), "planned"),
    "digest of one word": (digested(lambda: "a_" * 300 * N), "planned"),
    "digest of many names": (digested(lambda: " ".join(f"id_{n}" for n in range(100 * N))), "planned"),
    "digest of many lines": (digested(lambda: "".join(f"Error: e_{n}\n" for n in range(60 * N))), "planned"),
    "digest of nested JSON": (digested(lambda: "[" * 900 + '{"a": "b"},' * 30 * N + "1" + "]" * 900), "planned"),
    "digest of fences and escapes": (digested(lambda: "``` \\\\ <tool . " * 40 * N + "\\" * 100_000), "planned"),
    "lone surrogates": (said(lambda: "\ud800 x \udfff " * 30_000), "planned"),
    "special tokens": (said(lambda: "<|endoftext|><|im_start|>" * 9000), "planned"),
    "too much text": (said(lambda: "word " * 7_000_000), "the limit is 32,000,000"),
    "tiny messages": (tiny_messages(sized(5000, 100_000)), "planned"),
    "too many messages": (tiny_messages(260_000), "the limit is 250,000"),
    "many chunks": (
        lambda d: d.request(d.user("".join(retrieval(f"chunk {n} here", n) for n in range(sized(3000, 30_000))) + "Q")),
        "planned",
    ),
    "unclosed markers": (lambda d: d.request(d.user("Q" + pinned("|").split("|")[0] * 100_000)), "planned"),
    "deep nesting": (lambda d: d.request(d.user("Q") + d.step("1", nested(230))), "levels deep"),
    "very deep nesting": (lambda d: d.request(d.user("Q") + d.step("1", nested(50_000))), "levels deep"),
    "doubling references": (with_schema(doubling_references), "planned"),
    "cyclic schema": (with_schema(cyclic), "contains itself"),
    "corrupt image": (attached("image/png", lambda: b"\x89PNG\r\n\x1a\n" + bytes(50_000)), "planned"),
    "enormous image": (attached("image/png", huge_png), "planned"),
    "corrupt pdf": (attached("application/pdf", lambda: b"%PDF-1.7\n" + bytes(range(256)) * 4000), "planned"),
    "pdf bomb": (attached("application/pdf", pdf_bomb), "planned"),
}


def outcomes(case):
    """What becomes of a case in each of three formats."""
    import resource

    resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    found = []
    for each in (CHAT, ANTHROPIC, GEMINI):
        try:
            made = plan(CASES[case][0](each), Budget(window=50_100, reserved_output=100), each.api)
        except CtxBudgetError as error:
            found.append(str(error))
        else:
            found.append("planned" if made.after.upper <= 50_000 else "over the room")
    return found


def outcomes_in_a_new_process(case):
    """It is forked from one that has imported this module, and so has the vocabularies loaded."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, mp_context=context) as process:
        return process.submit(outcomes, case).result()


for _dialect in (CHAT, ANTHROPIC, GEMINI):
    count(_dialect.request(_dialect.user("Q")), _dialect.api)

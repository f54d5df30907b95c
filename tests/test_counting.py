"""Level 1: the local count."""

import base64
import io
import wave

import pypdf
import pytest
from PIL import Image
from pypdf.generic import DictionaryObject, NameObject, StreamObject
from tokenizers import Tokenizer, models, pre_tokenizers

from ctxbudget import InvalidBudget, count
from ctxbudget.counters.text import encoding, text_counter
from scripts.recordings import MEDIA
from tests.conftest import recorded, room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, prose
from tests.support.scale import sized


def encoded(save):
    save(buffer := io.BytesIO())
    return base64.b64encode(buffer.getvalue()).decode()


def picture(width, height, kind="PNG"):
    return encoded(lambda buffer: Image.effect_noise((width, height), 60).save(buffer, kind))


def pdf(pages, words):
    writer, font = pypdf.PdfWriter(), {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in font.items()})
    for _ in range(pages):
        page, content = writer.add_blank_page(612, 792), StreamObject()
        content.set_data(f"BT /F1 9 Tf ({prose(words)}) Tj ET".encode())
        page[NameObject("/Resources")] = DictionaryObject(
            {NameObject("/Font"): DictionaryObject({NameObject("/F1"): font})}
        )
        page.replace_contents(content)
    return encoded(writer.write)


def attached(model, data, mime="image/png", **detail):
    """The count of a request with one attachment and no text."""
    if "gemini" in model:
        data = data.translate(str.maketrans("+/", "-_"))
        return count({"contents": [{"parts": [{"inlineData": {"mime_type": mime, "data": data}}]}]}, model=model)
    if "claude" in model:
        block = {"type": "image" if "image" in mime else "document", "source": {"type": "base64", "data": data}}
        return count(ANTHROPIC.request(ANTHROPIC.user([block]), tools=(), model=model))
    kind, key = ("input_image", "image_url") if "image" in mime else ("input_file", "file_data")
    return count({"model": model, "input": CHAT.user([{"type": kind, key: f"data:{mime};base64,{data}", **detail}])})


@pytest.mark.parametrize(("model", "tokens"), [("gpt-4o", 9), ("gpt-4", 9), ("gpt-5.6-sol", 8), ("o3", 8)])
def test_openai_text_is_exact(model, tokens):
    assert count({"model": model, "messages": CHAT.user("hello world")}).tokens == tokens


def test_the_sections_add_up_and_include_tools_and_system(dialect):
    size = count(dialect.request(dialect.user("Q") + dialect.step("1", prose(300)), prose(100)), dialect.api)
    assert sum(size.sections.values()) == size.tokens < size.upper
    assert size.level == "local"
    assert size.sections["system"] == pytest.approx(105, abs=15)
    assert size.sections["tool_results"] == pytest.approx(320, abs=30)
    assert size.sections["tools"] > 25


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-4o", (1024, 1024), {}, 765),
        ("gpt-4o", (1024, 1024), {"detail": "low"}, 85),
        ("gpt-4o-mini", (640, 480), {}, 14_167),
        ("gpt-4.1-mini", (1800, 2400), {}, 1452 * 1.62),
        ("gpt-5.6-sol", (4000, 3000), {}, 14_100),
        ("claude-haiku-4-5", (1000, 1000), {}, 1296),
        ("claude-haiku-4-5", (4000, 3000), {}, 1540),
        ("claude-opus-5", (2000, 1500), {}, 3888),
        ("gemini-2.5-flash", (640, 480), {}, 258),
        ("gemini-3.5-flash", (330, 291), {}, 1085),
    ],
)
def test_an_image_costs_what_its_dimensions_do(model, size, detail, tokens):
    assert attached(model, picture(*size, "JPEG"), **detail).tokens == pytest.approx(tokens + 8, abs=12, rel=0.02)


@pytest.mark.parametrize("kind", ["PNG", "GIF", "WEBP"])
def test_an_image_in_a_tool_result_is_measured_too(kind):
    image = {"type": "image", "source": {"type": "base64", "data": picture(560, 560, kind)}}
    size = count(ANTHROPIC.request(ANTHROPIC.user("Q") + ANTHROPIC.step("1", [image])))
    assert size.sections["tool_results"] == pytest.approx(420, abs=20)


@pytest.mark.parametrize(
    ("model", "per_page"), [("claude-haiku-4-5", 1880), ("gpt-4.1", 305), ("gemini-3.5-flash", 520)]
)
@pytest.mark.parametrize("pages", [2, 40])
def test_a_pdf_costs_its_pages_and_text(model, per_page, pages):
    assert attached(model, pdf(pages, 300), "application/pdf").tokens == pytest.approx(per_page * pages, rel=0.05)


def test_audio_costs_its_length():
    def save(buffer):
        with wave.open(buffer, "wb") as sound:
            sound.setparams((1, 1, 8000, 0, "NONE", ""))
            sound.writeframes(bytes(8000 * 20))

    assert attached("gemini-2.5-flash", encoded(save), "audio/wav").tokens == pytest.approx(640, abs=5)


def test_signatures_are_not_text_and_earlier_thinking_counts_only_where_it_is_carried():
    signature = base64.b64encode(bytes(range(256)) * 30).decode()
    thought = ANTHROPIC.reply(
        [{"type": "thinking", "thinking": "", "signature": signature}, {"type": "text", "text": "A"}]
    )
    messages = ANTHROPIC.user("Q") + thought + ANTHROPIC.user("Q")
    carried, lapsed = (
        count(ANTHROPIC.request(messages, tools=(), model=m)).tokens for m in ("claude-opus-4-6", "claude-haiku-4-5")
    )
    assert lapsed < 30
    assert 1000 < carried < count(ANTHROPIC.request(ANTHROPIC.user(signature), tools=())).tokens / 3


def test_a_deferred_tool_costs_little_until_it_is_loaded():
    tools = [{**ANTHROPIC.tool("later"), "description": prose(500), "defer_loading": True}, ANTHROPIC.tool("search")]
    loading = ANTHROPIC.user("Q") + ANTHROPIC.step("1", [{"type": "tool_reference", "tool_name": "later"}])
    before, after = (count({**ANTHROPIC.request(m), "tools": tools}).sections["tools"] for m in (loading[:1], loading))
    assert before < 800 < before + 500 < after


# Counts from ctok 1.3.0, without the message's frame.
@pytest.mark.parametrize(
    ("sentence", "older", "newer"),
    [
        ("The committee will publish its findings once every member has read the final draft. ", 301, 381),
        ("委员会将在所有成员读完最终草案之后公布调查结果,并向公众解释每一项建议的理由。", 781, 780),
        ("समिति अपने निष्कर्ष तब प्रकाशित करेगी जब हर सदस्य अंतिम मसौदा पढ़ चुका होगा। ", 1161, 1161),
        ("Der Ausschuss veröffentlicht seine Ergebnisse, sobald alle Mitglieder den Entwurf gelesen haben. ", 701, 981),
    ],
)
def test_claude_text_is_counted_in_its_own_tokens(sentence, older, newer):
    for model, tokens in (("claude-sonnet-4-6", older), ("claude-opus-4-8", newer)):
        size = count(ANTHROPIC.request(ANTHROPIC.user(sentence * 20), tools=(), model=model))
        assert size.tokens == pytest.approx(tokens, rel=0.12)
        assert size.upper >= tokens


def test_the_bound_is_wider_where_less_is_known():
    def slack(model, content=prose(2000)):  # noqa: B008
        size = count({"model": model, "messages": CHAT.user(content)}, CHAT.api)
        return size.upper / size.tokens

    assert slack("gpt-5.6-sol") < slack("gpt-6-astra") < slack("gpt-9")
    assert slack("claude-opus-5") < slack("claude-opus-5-6") < slack("claude-opus-9")
    assert slack("gpt-5.6-sol") < slack("my-own") < slack("my-own", "समिति अपने निष्कर्ष " * 500)
    assert slack("gpt-5.6-sol", [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]) > 2
    assert not count(RESPONSES.request([], previous_response_id="resp_1")).complete


def test_a_user_can_supply_a_tokenizer(tmp_path):
    by_word = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    by_word.pre_tokenizer = pre_tokenizers.Whitespace()
    by_word.save(str(tmp_path / "tokenizer.json"))
    request = {"model": "mine", "messages": CHAT.user("antidisestablishmentarianism " * 100)}
    for tokenizer in (str.split, lambda text: len(text.split()), str(tmp_path / "tokenizer.json")):
        assert count(request, budget=room(999, models={"mine": {"tokenizer": tokenizer}})).tokens == pytest.approx(
            108, abs=3
        )
    with pytest.raises(InvalidBudget, match=r"missing\.json cannot be read"):
        count(request, budget=room(999, models={"mine": {"tokenizer": "missing.json"}}))


def test_slicing_a_long_text_changes_no_count():
    long = prose(30_000)
    assert text_counter("o200k_base")(long)[0] == len(encoding("o200k_base").encode_ordinary(long))


def test_gemini_counts_each_digit():
    assert count(GEMINI.request(GEMINI.user("1234567890" * 30), tools=())).tokens == pytest.approx(300, abs=5)


@pytest.mark.xdist_group("recordings")
@pytest.mark.parametrize(
    ("maker", "median", "p95"), [("openai", 0.002, 0.02), ("anthropic", 0.01, 0.04), ("gemini", 0.03, 0.12)]
)
def test_the_shipped_constants_fit_the_recordings(maker, median, p95):
    """A guard against stale constants. `benchmarks/accuracy.py` measures on sources that are left out of the fit."""
    calls = [c for c in recorded("calls") if c["api"].startswith(maker) and c["countable"] and c["input_tokens"] >= 200]
    calls = calls[:: sized(1 + len(calls) // 1000, 1)]
    sizes = [(count(c["request"], c["api"], c["model"]), c) for c in calls if "opaque_reasoning" not in c["tags"]]
    errors = sorted(abs(size.tokens / c["input_tokens"] - 1) for size, c in sizes if not MEDIA & {*c["tags"]})
    assert errors[len(errors) // 2] <= median
    assert errors[len(errors) * 95 // 100] <= p95
    assert sum(size.upper >= c["input_tokens"] for size, c in sizes) / len(sizes) >= 0.99

"""Media inside other items, media that cannot be measured, and the providers' caps on it."""

import base64
import io
import wave

import pytest
from PIL import Image

from ctxbudget import Budget, BudgetExceeded, Enforcer, count, plan
from tests.conftest import room
from tests.support.dialects import ANTHROPIC, CHAT, GEMINI, RESPONSES, text
from tests.support.provider import URL


def encoded(kind, pages=1, size=(200, 200)):
    page, data = Image.new("RGB", size), io.BytesIO()
    page.save(data, kind, **({"save_all": True, "append_images": [page] * (pages - 1)} if kind == "PDF" else {}))
    return base64.b64encode(data.getvalue()).decode()


def wav(seconds):
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16_000 * seconds))
    return "data:audio/wav;base64," + base64.b64encode(data.getvalue()).decode()


def tokens(dialect, messages):
    return count(dialect.request(messages, tools=()), dialect.api).tokens


def test_a_fetched_pdf_counts_as_an_attached_one():
    document = {"type": "document", "source": {"type": "base64", "data": encoded("PDF", 30)}}
    fetched = {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": document}}
    attached = tokens(ANTHROPIC, ANTHROPIC.user([document]))
    assert tokens(ANTHROPIC, ANTHROPIC.reply([fetched])) == pytest.approx(attached, abs=50)


def test_audio_is_counted_by_its_length_wherever_it_stands():
    video = {"type": "video_read_call_output", "call_id": "c", "output": {"audio": {"audio_url": wav(10)}}}
    assert tokens(RESPONSES, [video]) == pytest.approx(100, abs=30)
    assert tokens(RESPONSES, RESPONSES.user([{"type": "input_audio", "audio_url": wav(60)}])) == pytest.approx(
        600, abs=30
    )


def test_a_videos_clip_and_frame_rate_set_its_size():
    def video(**options):
        part = {"fileData": {"fileUri": f"{URL}/a.mp4", "mimeType": "video/mp4"}, "videoMetadata": options}
        return count(GEMINI.request([{"role": "user", "parts": [part]}], tools=()), GEMINI.api)

    assert video(startOffset="40s", endOffset="640s").tokens == pytest.approx(600 * (25 + 70), abs=20)
    assert video(endOffset="10s", fps=5).tokens == pytest.approx(10 * (25 + 5 * 70), abs=20)
    assert video(endOffset="10s").complete
    assert not video().complete


@pytest.mark.parametrize("mode", ["trim", "fail"])
def test_a_guess_alone_refuses_nothing(mode):
    image = {"type": "image_url", "image_url": {"url": f"{URL}/a.png"}}
    made = plan(CHAT.request(CHAT.user([image])), room(7000, mode=mode))
    assert made.room == 7000 < made.after.upper
    with pytest.raises(BudgetExceeded):
        plan(CHAT.request(CHAT.user([image, {"type": "text", "text": "word " * 8000}])), room(7000, mode=mode))


@pytest.mark.parametrize("mode", ["trim", "fail"])
def test_a_remote_file_could_fill_the_window_so_max_cost_has_to_cover_that(mode):
    document = {"type": "document", "source": {"type": "url", "url": f"{URL}/big.pdf"}}
    request = ANTHROPIC.request(ANTHROPIC.user([document]), model="claude-haiku-4-5")
    with pytest.raises(BudgetExceeded, match=r"Send it inline.*`max_cost` to 0\.21"):
        plan(request, Budget(reserved_output=100, max_cost="0.20", mode=mode))
    assert plan(request, Budget(reserved_output=100, max_cost="0.21", mode=mode)).request == request


def test_a_remote_file_is_learned_from_its_first_bill():
    enforcer = Enforcer(Budget(window=100_000, reserved_output=1000))
    document = {"type": "document", "source": {"type": "url", "url": f"{URL}/big.pdf"}}
    messages = ANTHROPIC.user([document, {"type": "text", "text": "Summarise"}])
    first = enforcer.preflight(ANTHROPIC.request(messages, model="claude-sonnet-5-5"))
    assert not first.after.complete
    enforcer.reconcile(first, {"input_tokens": 450_000, "output_tokens": 10})
    for _ in range(3):
        messages += ANTHROPIC.reply("Done") + ANTHROPIC.user("More")
        made = enforcer.preflight(ANTHROPIC.request(messages, model="claude-sonnet-5-5"))
        assert "big.pdf" not in text(made.request)
        assert made.cost.worst <= 0.2
        enforcer.reconcile(made, {"input_tokens": made.after.tokens, "output_tokens": 10})


@pytest.mark.parametrize("side", [50, 200])
def test_the_cap_on_images_is_held_before_sending_and_seldom_moves_the_prefix(side):
    image = {"type": "image", "source": {"type": "base64", "data": encoded("PNG", size=(side, side))}}
    messages, budget, cuts = ANTHROPIC.user("Name each photo."), Budget(reserved_output=1000), 0
    for number in range(250):
        messages += ANTHROPIC.step(f"t{number}", [image])
        made = plan(ANTHROPIC.request(messages, model="claude-haiku-4-5"), budget, ANTHROPIC.api)
        assert 1 <= text(made.request).count('"type": "image"') <= 100
        cuts += any(cut.new for cut in made.cuts)
    assert 1 <= cuts <= 4
    assert not plan(ANTHROPIC.request(ANTHROPIC.user([image] * 101), model="claude-haiku-4-5"), budget).cuts


def test_the_bound_covers_a_schema_whose_rendering_is_not_known():
    def slack(kind):
        fields = {f"field_{n}": {"type": kind, "items": {"type": "string"}} for n in range(80)}
        tool = {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": fields}}}
        size = count({"model": "gpt-4o", "messages": CHAT.user("Hi"), "tools": [tool]})
        return size.upper / size.tokens

    assert slack("array") < 1 / 0.75 < slack(["null", "array"])


def test_gemini_2_bills_only_the_reasoning_of_a_streamed_reply():
    """As recorded: a streamed reply's signature has one record for each chunk."""

    def size(signature):
        messages = GEMINI.user("Hi") + GEMINI.step("c", "ok")
        messages[1]["parts"][0]["thoughtSignature"] = base64.b64encode(signature).decode()
        return count(GEMINI.request(messages, model="gemini-2.5-flash"), GEMINI.api)

    whole, streamed = size(b"\x0a\x80\x08" + bytes(1024)), size((b"\x0a\x64" + bytes(100)) * 10)
    assert streamed.tokens - whole.tokens > 200
    assert whole.upper >= streamed.tokens


def test_small_images_of_earlier_turns_are_held_to_the_cap_too():
    image = {"type": "image", "source": {"type": "base64", "data": encoded("PNG", size=(50, 50))}}
    turn = ANTHROPIC.user([{"type": "text", "text": "And what about this one?"}, image]) + ANTHROPIC.reply("A square.")
    made = plan(ANTHROPIC.request((turn * 130)[:-1], model="claude-haiku-4-5"), Budget(reserved_output=1000))
    assert text(made.request).count('"type": "image"') <= 100


def test_many_remote_images_do_not_pass_max_cost():
    images = [{"type": "image_url", "image_url": {"url": f"{URL}/{n}.png"}} for n in range(50)]
    with pytest.raises(BudgetExceeded, match="max_cost"):
        plan(CHAT.request(CHAT.user(images), model="gpt-4o"), Budget(reserved_output=100, max_cost="0.01"))

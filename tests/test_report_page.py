"""The jobs that people do with the HTML report, in headless Chromium."""

import json
import re
import shutil

import pytest

from ctxbudget import Budget, Enforcer, Summary, Usage, tags
from ctxbudget.cli import main
from ctxbudget.reports import html, timeline
from tests.conftest import room
from tests.support.dialects import CHAT, agent
from tests.support.logs import answer, rewrite, write_log, write_mixed_log

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed"), pytest.mark.xdist_group("browser")]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAINTED = """[...document.querySelectorAll('canvas')].map(canvas =>
    canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.filter(Boolean).length)"""
PAST_THE_EDGE = """[...document.querySelectorAll('td, th, select')]
    .filter(cell => cell.getBoundingClientRect().right > innerWidth).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def opened(log, browser):
    """Opens the page of the log, offline. It must ask for nothing, and show no error."""
    report, problems, requests = log.with_name("report.html"), [], set()

    def open_page(width=1200):
        assert main(["report", str(log), "--html", str(report)]) == 0
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
        page.on("request", lambda request: requests.add(request.url))
        page.goto(report.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert (problems, requests) == ([], {report.as_uri()})


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def on_chart(page, name, script):
    return page.evaluate(f"(chart => {script})(Chart.getChart(document.querySelector('.{name} canvas')))")


def tooltip(page, name, dataset, index):
    """Hover over a point, and give the lines that appear."""
    page.locator(f".{name} canvas").scroll_into_view_if_needed()
    position = f"chart.data.datasets.findIndex(set => set.label == {json.dumps(dataset)})"
    place = on_chart(page, name, f"chart.getDatasetMeta({position}).data.at({index}).getCenterPoint()")
    page.locator(f".{name} canvas").hover(position=place)
    page.wait_for_function(f"() => Chart.getChart(document.querySelector('.{name} canvas')).tooltip.opacity")
    return on_chart(page, name, "chart.tooltip.body.flatMap(each => each.lines)")


@pytest.mark.parametrize("width", [1200, 390])
def test_the_page_draws_itself_keeps_names_as_text_and_hides_no_figure(log, opened, width):
    write_log(log)
    answer(Enforcer(room(4000), log=log), CHAT.request(CHAT.user("Q")), **{"k" * 400: "v" * 3000})
    page = opened(width)
    assert page.locator("h2").first.inner_text() == "Is the budget holding?"
    assert [pixels > 5000 for pixels in page.evaluate(PAINTED)] == [True] * 2
    assert "</script><img src=x" in page.locator("main").text_content()
    assert page.evaluate("[window.owned, document.images.length]") == [None, 0]
    assert page.evaluate(PAST_THE_EDGE) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("width", [1200, 390])
def test_the_most_cut_conversation_is_found_by_sorting_and_opens_with_its_marks(log, opened, width):
    write_mixed_log(log)
    page = opened(width)
    table = section(page, "By conversation")
    expect(table.locator("tbody tr")).to_have_count(10)
    table.get_by_role("button", name="Show all 12 rows").click()
    table.get_by_role("button", name="value").click()
    expect(table.locator("tbody button")).to_have_text([f"c-{number}" for number in range(12)])
    table.get_by_role("button", name="cuts made").click()
    table.locator("tbody button").first.click()
    expect(page.locator("#filter")).to_contain_text("conversation: c-7")
    expect(page.locator("#scope")).to_contain_text("41 calls")
    assert on_chart(page, "window", "chart.scales.events.getLabels()") == ["cut", "refused"]
    assert 2000 <= on_chart(page, "window", "chart.scales.y.max") <= 2500
    refused = tooltip(page, "window", "refused", 0)
    assert "refused: 1 call" in refused
    assert any(re.fullmatch(r"requested: [5-9],\d{3} tokens", line) for line in refused)
    assert any(re.fullmatch(r"history: [\d,]+ tokens dropped", line) for line in tooltip(page, "window", "cut", 0))


def test_a_finding_leads_to_its_tenant_and_filters_combine_and_come_off(log, opened, run):
    write_mixed_log(log)
    page = opened()
    section(page, "What needs attention").get_by_role("button", name="Open initech").click()
    expect(page.locator("#scope")).to_contain_text("40 calls")
    page.get_by_role("combobox", name="model").select_option(CHAT.model)
    expect(page.locator("#filter button")).to_have_count(2)
    shown = run("report", log, "--tag", "tenant=initech", "--model", CHAT.model)
    for paragraph in section(page, "Is the budget holding?").locator("p").all_inner_texts():
        assert paragraph in shown
    page.get_by_role("button", name="tenant: initech").click()
    expect(page.locator("#scope")).to_contain_text("60 calls")
    page.go_back()
    page.reload()
    expect(page.locator("#scope")).to_contain_text("20 calls")


def test_the_overview_has_shares_of_each_room_on_a_true_time_axis(log, opened):
    write_mixed_log(log)
    page = opened()
    hours = on_chart(page, "timeline", "(chart.scales.x.max - chart.scales.x.min) / 3600000")
    assert hours == pytest.approx(150, rel=0.03)
    assert on_chart(page, "timeline", "chart.scales.y.max") == 1
    assert tooltip(page, "timeline", "refused", 0)[0] == "refused: 1 call"


def test_a_large_room_does_not_flatten_the_charts_and_shares_are_percentages(log, opened):
    enforcer = Enforcer(Budget(reserved_output=1000, mode="observe"), log=log)
    largest = [answer(enforcer, CHAT.request(agent(CHAT, steps))) for steps in range(10)][-1]
    page = opened()
    assert on_chart(page, "timeline", "chart.scales.y.max") < 1.5 * largest.fill
    assert on_chart(page, "window", "chart.scales.y.max") < 1.5 * largest.actual
    (line,) = tooltip(page, "sections", "sent", 4)
    assert line.endswith("% of the room")


def test_charts_follow_the_theme(log, opened):
    write_log(log)
    page = opened()
    colour = "Chart.getChart(document.querySelector('canvas')).options.scales.x.ticks.color"
    assert page.evaluate(colour) == "#5b6577"
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"() => {colour} == '#9aa4b5'")


def test_a_page_that_is_full_keeps_the_most_cut_and_says_what_it_lacks(log, opened, monkeypatch):
    write_mixed_log(log)
    opened()
    monkeypatch.setattr(html, "MOST_BYTES", log.with_name("report.html").stat().st_size - 6000)
    page = opened()
    assert log.with_name("report.html").stat().st_size <= html.MOST_BYTES + 10
    titles = {}
    for number in range(12):
        page.get_by_role("combobox", name="conversation").select_option(f"c-{number}")
        expect(page.locator("#filter")).to_contain_text(f"c-{number} ")
        titles[number] = page.locator("h2").first.inner_text()
    assert titles[7] == "Is the budget holding?"
    assert "Not on this page" in titles.values()


def test_back_finds_the_page_as_it_was_left_and_a_dropdown_keeps_the_focus(log, opened):
    write_mixed_log(log)
    page = opened()
    table = section(page, "By conversation")
    table.get_by_role("button", name="Show all 12 rows").click()
    table.get_by_role("button", name="value").click()
    (last := table.locator("tbody button").last).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    last.click()
    expect(page).to_have_title("conversation: c-11 · ctxbudget report")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(table.locator("tbody button")).to_have_text([f"c-{number}" for number in range(12)])
    assert page.evaluate("scrollY") == scrolled > 0
    page.reload()
    expect(table.locator("tbody button")).to_have_count(12)
    assert page.evaluate("scrollY") == scrolled
    page.get_by_role("combobox", name="tenant").focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#filter")).to_contain_text("tenant: acme")
    expect(page.get_by_role("combobox", name="tenant")).to_be_focused()


def test_a_model_keeps_its_colour_and_the_summarizers_has_a_page(log, opened):
    write_mixed_log(log)
    written = Summary("They searched.", "gpt-4o-mini", Usage(input=10**7))
    answer(Enforcer(room(3000), log=log, summarizer=lambda _: written), CHAT.request(agent(CHAT, 60)))
    page, script = opened(), "chart.data.datasets.map(set => [set.label, set.backgroundColor])"
    colours = dict(on_chart(page, "timeline", script)[:2])
    for model, colour in colours.items():
        page.get_by_role("combobox", name="model").select_option(model)
        expect(page.locator("#filter")).to_contain_text(model)
        assert on_chart(page, "timeline", script)[0] == [model, colour]
    page.get_by_role("combobox", name="model").select_option("gpt-4o-mini")
    expect(page.locator("#scope")).to_contain_text("Only summaries")
    expect(section(page, "What did it cost?")).to_contain_text("Spent $")


def test_a_tooltip_fits_a_phone_and_one_call_has_all_its_lines(log, opened):
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0-WWWWWWWWWWWWWW"
    answer(Enforcer(room(3000), log=log), CHAT.request(agent(CHAT, 4), model=model))
    page = opened(360)
    assert model in "".join(tooltip(page, "timeline", model, 0))
    assert on_chart(page, "timeline", "chart.tooltip.x >= 0 && chart.tooltip.x + chart.tooltip.width <= chart.width")
    assert on_chart(page, "timeline", "chart.scales.x.ticks.length") > 1
    lengths = "chart.data.datasets.filter(set => set.type == 'line').map(set => set.data.at(-1).x - set.data[0].x)"
    assert on_chart(page, "window", lengths) == [1, 1]


def test_an_event_in_a_span_has_its_own_time(log, opened, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_CALLS", 20)
    write_mixed_log(log)
    page = opened()
    tooltip(page, "timeline", "refused", 0)
    assert on_chart(page, "timeline", "chart.tooltip.title") == ["2026-12-07 06:00:00 UTC"]


def test_a_rejected_call_does_not_look_like_the_others(log, opened):
    enforcer = Enforcer(room(3000), log=log)
    for steps in (2, 3):
        answer(enforcer, CHAT.request(agent(CHAT, steps)))
    error = {"status": "failed", "error": "BadRequestError 400", "too_long": True, "usage": None, "actual": None}
    rewrite(log, lambda line, number: line | error if number else line)
    page = opened()
    first, second = on_chart(page, "window", "chart.getDatasetMeta(0).data.map(bar => bar.options.backgroundColor)")
    assert first != second
    assert "BadRequestError 400, too long" in tooltip(page, "window", "rejected", 0)


def test_a_sort_and_a_scroll_outlast_a_reload_of_the_next_view_and_a_long_tag_can_be_read(log, opened):
    enforcer, long = Enforcer(room(3000), log=log), "customer-" + "0123456789" * 9
    for tenant in (long, "acme"):
        with tags(tenant=tenant):
            answer(enforcer, CHAT.request(agent(CHAT, 2)))
    page = opened()
    table = section(page, "By tenant")
    table.get_by_role("button", name="calls").click()
    (choice := table.get_by_title(long)).scroll_into_view_if_needed()
    scroll = page.evaluate("scrollY")
    choice.click()
    page.reload()
    expect(page.locator("#filter")).to_contain_text(long)
    page.go_back()
    expect(section(page, "By tenant").locator("th[aria-sort]")).to_have_text("calls")
    assert page.evaluate("scrollY") == scroll > 0


def test_a_cache_break_has_its_cause_in_its_tooltip(log, opened):
    answer(Enforcer(room(3000), log=log), CHAT.request(agent(CHAT, 2)))
    broken = {"section": "system", "where": "system, line 3", "change": "changed"}
    rewrite(log, lambda line, _: line | {"cache_break": broken})
    assert "system, line 3 changed" in tooltip(opened(), "timeline", "cache break", 0)

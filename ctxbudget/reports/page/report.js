// Shows one view of the report. Its filters are kept in the address, so that Back and a bookmark both work.

const FIRST_FINDINGS = 5;
const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
// The narrowed views by number, each as JSON until it is opened.
const narrowedViews = new Map();
// Browsers limit how often the history may be written, so a scroll is noted once it has paused for this long.
const SCROLL_PAUSE_MS = 100;
// What the reader has done to the view that is shown. Its entry in the history has a copy, for Back and for a reload.
let visit = { tables: {} };
let scrollTimer;
let charts = [];

async function unpackViews() {
  const bytes = Uint8Array.from(atob(document.getElementById("narrowed").textContent), (char) => char.charCodeAt(0));
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
  for (const line of text.split("\n").filter(Boolean)) {
    const space = line.indexOf(" ");
    narrowedViews.set(Number(line.slice(0, space)), line.slice(space + 1));
  }
}

const currentFilters = () => [...new URLSearchParams(location.hash.slice(1))];
const groupTables = (view) => view.parts.flatMap((part) => part.tables).filter((table) => table.key);
const without = (filters, key) => filters.filter(([other]) => other !== key);

function remember() {
  if (visit.id && history.state?.id === visit.id) history.replaceState({ ...visit, scroll: scrollY }, "");
}

function setFilters(filters) {
  remember();
  history.pushState(null, "", `#${new URLSearchParams(filters)}`);
  showFiltered();
}

function narrow(key, value) {
  setFilters([...without(currentFilters(), key), [key, value]]);
}

// The view that filters lead to from another, or null if the page does not have it. Their order makes no difference
// to the calls, so if one way there is missing, another may do.
function viewFor(filters, view = data.all) {
  if (!filters.length) return view;
  for (const [key, value] of filters) {
    const table = groupTables(view).find((each) => each.key === key);
    const number = table?.links[table.rows.findIndex(([name]) => name === value)];
    const next = number === 0 ? data.all : narrowedViews.has(number) && JSON.parse(narrowedViews.get(number));
    const found = next && viewFor(without(filters, key), next);
    if (found) return found;
  }
  return null;
}

function showFilters(filters) {
  const choices = document.getElementById("choices");
  const focused = choices.contains(document.activeElement) && document.activeElement.name;
  choices.replaceChildren();
  for (const { key, rows } of groupTables(data.all)) {
    const chosen = filters.find(([other]) => other === key)?.[1];
    if (rows.length < 2 && chosen === undefined) continue;
    const others = viewFor(without(filters, key));
    const names = (others && groupTables(others).find((table) => table.key === key)?.rows.map(([name]) => name)) ?? [];
    const select = add(add(choices, "label", key), "select");
    select.add(new Option("all", ""));
    for (const name of new Set([...names, chosen].filter(Boolean).sort(byName))) select.add(new Option(name, name));
    select.value = chosen ?? "";
    select.name = key;
    if (key === focused) select.focus({ preventScroll: true });
    select.addEventListener("change", () => (select.value ? narrow(key, select.value) : setFilters(without(filters, key))));
  }
  const shown = document.getElementById("filter");
  shown.textContent = filters.length ? "Only" : "";
  for (const [key, value] of filters) {
    addButton(shown, `${key}: ${value} ×`, () => setFilters(without(filters, key)), "chip").title = "Remove this filter";
  }
  for (const [key, value] of filters) {
    const whole = fullName(groupTables(viewFor(filters) ?? data.all).find((table) => table.key === key), value);
    if (whole) add(shown, "span", `${key}: ${whole}`, "note in-full");
  }
}

function addSection(title) {
  const section = add(main, "section");
  add(section, "h2", title);
  return section;
}

function showOpening(view) {
  const opening = addSection("Is the budget holding?");
  add(opening, "p", view.verdict.text, `verdict ${view.verdict.answer}`);
  add(opening, "p", view.spend);
  add(opening, "p", view.saving);
  if (!view.findings.length) return;
  const section = addSection("What needs attention");
  const list = add(section, "ol", "", "findings");
  view.findings.forEach(({ text, remedy, concerns }, position) => {
    const item = add(list, "li", `${text} `);
    for (const [key, value] of concerns) addButton(item, `Open ${value}`, () => narrow(key, value));
    const advice = add(item, "p", "", "note");
    remedy.split("`").forEach((words, number) => add(advice, number % 2 ? "code" : "span", words));
    item.hidden = position >= FIRST_FINDINGS;
  });
  if (view.findings.length <= FIRST_FINDINGS) return;
  const more = addButton(section, `Show ${view.findings.length - FIRST_FINDINGS} more`, () => {
    visit.showsAllFindings = true;
    for (const item of list.children) item.hidden = false;
    more.remove();
    if (view.findings_left_out) add(section, "p", `--json has ${whole(view.findings_left_out)} more.`, "note");
  }, "more");
  // This click must not reach `remember` before the page has its scroll position back.
  if (visit.showsAllFindings) more.dispatchEvent(new Event("click"));
}

function showPart(part, view) {
  const section = addSection(part.title);
  add(section, "p", part.lead);
  const row = add(section, "div", "", "row");
  if (part.chart && view.points.calls.some(Boolean)) {
    const canvas = add(add(row, "div", "", `chart ${part.chart}`), "canvas");
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", `${part.title} ${part.lead}`);
    charts.push([canvas, part.chart, view]);
  }
  part.tables.forEach((table, number) => addTable(row, table, narrow, (visit.tables[`${part.title} ${number}`] ??= {})));
  add(section, "p", part.note, "note");
}

function drawCharts() {
  for (const chart of charts) drawChart(...chart);
}

function show(filters) {
  const view = viewFor(filters);
  for (const [canvas] of charts) Chart.getChart(canvas)?.destroy();
  charts = [];
  main.replaceChildren();
  document.getElementById("scope").textContent = `${view?.scope ?? ""} ${data.notes}`;
  document.title = [...filters.map(([key, value]) => `${key}: ${value}`), "ctxbudget report"].join(" · ");
  showFilters(filters);
  if (!view) {
    const advice = "Either no call matches this filter, or the page had no room for it. "
      + "For a page of its own, run ctxbudget report with --tag NAME=VALUE or --model NAME.";
    add(addSection("Not on this page"), "p", advice);
  } else if (view.parts.some((part) => part.tables.some((table) => table.key))) {
    showOpening(view);
    for (const part of view.parts) showPart(part, view);
  }
  drawCharts();
}

const unpacked = unpackViews();

// Makes `visit` that of the history's current entry.
function enter() {
  if (!history.state?.tables) history.replaceState({ id: Math.random(), tables: {} }, "");
  visit = structuredClone(history.state);
}

async function showFiltered() {
  await unpacked;
  enter();
  show(currentFilters());
  scrollTo(0, visit.scroll ?? 0);
}

history.scrollRestoration = "manual";
if (!currentFilters().length) enter();
show([]);
if (currentFilters().length) showFiltered();
else scrollTo(0, visit.scroll ?? 0);
addEventListener("click", remember);
addEventListener("scrollend", remember);
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(remember, SCROLL_PAUSE_MS);
});
addEventListener("popstate", showFiltered);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);

// Tables that sort by any column and unfold to all their rows. Text from the log is only ever set as text.

const FIRST_ROWS = 10;
// With more columns than this, a narrow screen shows each row as a card.
const NARROW_COLUMNS = 5;
const byName = new Intl.Collator("en", { numeric: true }).compare;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function addButton(parent, text, onClick, className = "") {
  const button = add(parent, "button", text, className);
  button.addEventListener("click", onClick);
  return button;
}

// The whole of a name that a table has shortened, or "".
function fullName(table, name) {
  return Object.hasOwn(table?.in_full ?? {}, name) ? table.in_full[name] : "";
}

// The number in a cell such as "at least $1,204.50". NaN for one that is not known.
function figureIn(cell) {
  return Number(cell.replaceAll(",", "").match(/-?\d+(\.\d+)?/)?.[0]);
}

function sortedRows({ rows, labels }, column, direction) {
  if (column < labels) return rows.toSorted((a, b) => direction * byName(a[column], b[column]));
  const isKnown = (row) => !Number.isNaN(figureIn(row[column]));
  const known = rows.filter(isKnown).sort((a, b) => direction * (figureIn(a[column]) - figureIn(b[column])));
  return [...known, ...rows.filter((row) => !isKnown(row))];
}

// `narrow(key, value)` is called when a model or a tag's value is chosen. `state` holds what the reader has done to
// the table: the `column` that it is sorted by, the `direction`, and whether it `isUnfolded`.
function addTable(parent, table, narrow, state) {
  const { columns, labels, key } = table;
  const box = add(parent, "div", "", key ? "wide groups" : columns.length > NARROW_COLUMNS ? "wide" : "");
  const element = add(box, "table");
  const headings = add(add(element, "thead"), "tr");
  const body = add(element, "tbody");
  const classOf = (column) => (column >= labels ? "figure" : column === labels - 1 ? "last-label" : "");

  function draw() {
    const { column: sorted, direction, isUnfolded } = state;
    const rows = direction ? sortedRows(table, sorted, direction) : table.rows;
    for (const heading of headings.children) heading.removeAttribute("aria-sort");
    if (direction) headings.children[sorted].setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    ranking.hidden = Boolean(direction);
    body.replaceChildren();
    for (const cells of isUnfolded ? rows : rows.slice(0, FIRST_ROWS)) {
      const row = add(body, "tr");
      cells.forEach((text, column) => {
        const isChoice = key && column === 0;
        const cell = add(row, "td", isChoice ? "" : text, classOf(column));
        cell.dataset.column = columns[column];
        if (isChoice) addButton(cell, text, () => narrow(key, text)).title = fullName(table, text);
      });
    }
    more.textContent = isUnfolded ? `Show the first ${FIRST_ROWS}` : `Show all ${rows.length.toLocaleString("en")} rows`;
  }

  columns.forEach((name, column) => {
    const heading = add(headings, "th", "", classOf(column));
    addButton(heading, name);
    heading.addEventListener("click", () => {
      state.direction = state.column === column ? -state.direction : column < labels ? 1 : -1;
      state.column = column;
      draw();
    });
  });
  const more = addButton(box, "", () => {
    state.isUnfolded = !state.isUnfolded;
    draw();
  }, "more");
  more.hidden = table.rows.length <= FIRST_ROWS;
  add(box, "p", table.note, "note");
  const ranking = add(box, "p", table.ranking, "note");
  draw();
}

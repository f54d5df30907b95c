// The Chart.js settings for each picture. They take their colours from the theme at the moment they are made.

// The Okabe-Ito palette, which stays distinct with any kind of colour blindness.
const SECTION_COLOURS = {
  system: "#0072b2", tools: "#56b4e9", memory: "#cc79a7",
  retrieval: "#009e73", tool_results: "#e69f00", history: "#8a93a6",
};
const MODEL_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#b5a900", "#8a93a6"];
// A limit is drawn only if the data reaches this share of it. Otherwise it would press the data flat.
const NEAR = 0.5;
const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const TIME_STEPS = [
  ...[1, 2, 5, 10, 20, 30].map((seconds) => seconds * SECOND),
  ...[1, 2, 5, 10, 20, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 4, 7, 14, 30, 60, 120, 365].map((days) => days * DAY),
];
const PIXELS_PER_TIME_LABEL = 80;
// Around a lone call the time axis reaches this far, so that it has several labels.
const SHORTEST_MARGIN = 2 * SECOND;
// What a tooltip or a legend needs beside its text, for padding, a colour box and a caret.
const PIXELS_BESIDE_TEXT = 60;
// Added to a colour for a call that got no answer.
const PALE = "40";
// Each event has a lane of its own under the chart.
const EVENTS = [
  { key: "cut", label: "cut", pointStyle: "triangle", colour: "--ink" },
  { key: "would_cut", label: "would cut", pointStyle: "triangle", colour: "--soft" },
  { key: "cache_breaks", label: "cache break", pointStyle: "rectRot", colour: "--unknown" },
  { key: "refused", label: "refused", pointStyle: "crossRot", colour: "--no" },
  { key: "would_refuse", label: "would refuse", pointStyle: "crossRot", colour: "--soft" },
  { key: "rejected", label: "rejected", pointStyle: "rect", colour: "--no" },
  { key: "failed", label: "failed", pointStyle: "rect", colour: "--soft" },
];

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const whole = (number) => number.toLocaleString("en");
const share = (number) => `${+(number * 100).toPrecision(3)}%`;
const callsOf = (number) => `${whole(number)} call${number === 1 ? "" : "s"}`;
const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

// A view's timeline comes by column, and its times as steps from one to the next.
function pointsOf(view) {
  const columns = Object.entries(view.points);
  let time = 0;
  return view.points.elapsed.map((elapsed, position) => ({
    ...Object.fromEntries(columns.map(([key, values]) => [key, values[position]])),
    time: (time += elapsed),
    number: position + 1,
  }));
}

// One mark. An event has its first and last time, each from that of its point, and lines that say what happened.
function eventMark(point, { key, label }, x) {
  const [first, last, details] = point.events[key];
  const [from, to] = [stamp(point.time + first), stamp(point.time + last)];
  return {
    x: x(point, point.time + first), y: label, point,
    when: from === to ? `${from} UTC` : `${from} to ${to} UTC`,
    text: [`${label}: ${callsOf(point[key])}`, ...details],
  };
}

// The datasets and the axis that mark events. `x` gives the place for a point's event at a time.
function eventLanes(points, x) {
  const events = EVENTS.filter(({ key }) => points.some((point) => point[key]));
  const datasets = events.map(({ key, label, pointStyle, colour }) => ({
    type: "scatter", label, yAxisID: "events", pointStyle, pointRadius: 4, clip: false, isEvent: true,
    borderColor: themed(colour), backgroundColor: themed(colour), borderWidth: pointStyle === "crossRot" ? 2 : 0,
    data: points.filter((point) => point[key]).map((point) => eventMark(point, { key, label }, x)),
  }));
  const axis = {
    type: "category", labels: events.map(({ label }) => label), offset: true, position: "left",
    stack: "lanes", stackWeight: events.length, ticks: { autoSkip: false },
  };
  return { datasets, scales: events.length ? { events: axis } : {} };
}

// The axis that stands above the lanes. An offset keeps its lowest label clear of theirs.
function mainAxis(title, callback) {
  return {
    beginAtZero: true, position: "left", stack: "lanes", stackWeight: 12, offset: true,
    title: { display: true, text: title }, ticks: { callback, maxTicksLimit: 7 },
  };
}

// A canvas does not wrap text. This breaks it at spaces, and a word that is too long for a line anywhere.
function wrapped(chart, text, weight = "normal") {
  const { ctx } = chart;
  const fits = (line) => ctx.measureText(line).width <= chart.width - PIXELS_BESIDE_TEXT;
  const lines = [""];
  ctx.save();
  ctx.font = `${weight} ${Chart.defaults.font.size}px ${Chart.defaults.font.family}`;
  for (const piece of text.split(/(?<= )/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (!fits(lines.at(-1) + piece)) lines.push("");
    lines[lines.length - 1] += piece;
  }
  ctx.restore();
  return lines;
}

// Each point carries the words of its own tooltip, so that none shows the place where a mark is drawn as its value.
function plugins(title, label = (mark) => mark.text) {
  const { generateLabels } = Chart.defaults.plugins.legend.labels;
  const shortened = (chart, item) => {
    const lines = wrapped(chart, item.text);
    return lines.length > 1 ? { ...item, text: `${lines[0]}…` } : item;
  };
  return {
    legend: {
      labels: {
        generateLabels: (chart) => generateLabels(chart).map((item) => shortened(chart, item)),
        filter: (item, data) => !data.datasets[item.datasetIndex].isEvent,
      },
    },
    tooltip: {
      filter: (item) => item.raw.text,
      callbacks: {
        title: ([item]) => (item ? wrapped(item.chart, title(item.raw), "bold") : ""),
        label: (item) => [label(item.raw)].flat().flatMap((line) => wrapped(item.chart, line)),
      },
    },
  };
}

function limitLine(label, data, look = {}) {
  return {
    type: "line", label, data, yAxisID: "y", stack: label, pointRadius: 0, pointHitRadius: 0, pointHoverRadius: 0, pointStyle: "line",
    borderColor: themed("--no"), borderWidth: 1.5, stepped: "middle", order: -1, ...look,
  };
}

function timeAxis(first, last) {
  const margin = Math.max((last - first) / 100, SHORTEST_MARGIN);
  let step = SECOND;
  return {
    type: "linear", min: first - margin, max: last + margin, title: { display: true, text: "UTC" },
    afterBuildTicks(axis) {
      const most = Math.max(axis.chart.width / PIXELS_PER_TIME_LABEL - 1, 2);
      step = TIME_STEPS.find((each) => (axis.max - axis.min) / each <= most) ?? (axis.max - axis.min) / most;
      axis.ticks = [];
      for (let value = Math.ceil(axis.min / step) * step; value <= axis.max; value += step) axis.ticks.push({ value });
    },
    ticks: {
      maxRotation: 0,
      callback(time) {
        const text = stamp(time);
        if (step >= DAY) return step >= 30 * DAY ? text.slice(0, 10) : text.slice(5, 10);
        return [text.slice(11, step < MINUTE ? 19 : 16), text.slice(5, 10)];
      },
    },
  };
}

// Each call as a share of its own room, which is what models of different sizes have in common.
function timelineChart(view) {
  const points = pointsOf(view);
  const sent = points.filter((point) => point.peak !== null && point.room);
  const lanes = eventLanes(points, (point, time) => time);
  const times = [points[0].time, points.at(-1).time, ...lanes.datasets.flatMap(({ data }) => data.map(({ x }) => x))];
  const models = view.models.map(([model, label]) => ({
    label, yAxisID: "y",
    backgroundColor: `${MODEL_COLOURS[model]}cc`, borderWidth: 0, pointRadius: sent.length > 200 ? 2 : 3.5,
    data: sent.filter((point) => point.model === model).map((point) => ({
      x: point.time, y: point.peak / point.room, point,
      text: `${label}: ${share(point.peak / point.room)} of the room, ${whole(point.peak)} of ${whole(point.room)}`
        + (point.calls > 1 ? ` (fullest of ${callsOf(point.calls)})` : ""),
    })),
  }));
  const x = timeAxis(Math.min(...times), Math.max(...times));
  const isNear = sent.some((point) => point.peak >= NEAR * point.room);
  const room = isNear ? [limitLine("room", [{ x: x.min, y: 1 }, { x: x.max, y: 1 }])] : [];
  return {
    type: "scatter",
    data: { datasets: [...models.filter(({ data }) => data.length), ...room, ...lanes.datasets] },
    options: {
      interaction: { mode: "nearest", intersect: false },
      plugins: plugins((mark) => mark.when ?? `${stamp(mark.point.time)} UTC`),
      scales: { x, ...lanes.scales, y: mainAxis(isNear ? "share of the room" : "share of the room (100% is far above)", share) },
    },
  };
}

// All marks of the call under the pointer. By distance, a bar and an event of one call can be a pixel apart.
Chart.Interaction.modes.call = (chart, event) => {
  const call = Math.round(chart.scales.x.getValueForPixel(Chart.helpers.getRelativePosition(event, chart).x));
  return chart.getSortedVisibleDatasetMetas().flatMap(({ data, index: datasetIndex }) => data
    .map((element, index) => ({ element, datasetIndex, index }))
    .filter(({ index }) => chart.data.datasets[datasetIndex].data[index].x === call));
};

// One conversation's prompts in order, by section.
function windowChart(view) {
  const points = pointsOf(view);
  const lanes = eventLanes(points, (point) => point.number);
  const series = (label, key) => points.map((point) => (
    { x: point.number, y: point[key], point, text: point[key] ? `${label}: ${whole(point[key])} tokens` : "" }
  ));
  const bars = Object.entries(SECTION_COLOURS).filter(([key]) => points.some((point) => point[key])).map(([key, colour]) => ({
    type: "bar", label: key, data: series(key, key), yAxisID: "y", stack: "prompt",
    backgroundColor: ({ raw, type }) => (type === "data" && raw?.point?.answered === false ? colour + PALE : colour),
    pointStyle: "rect", barPercentage: points.length > 100 ? 1 : 0.9, categoryPercentage: 1,
  }));
  const isNear = points.some((point) => point.room && point.peak >= NEAR * point.room);
  // A limit runs to both edges, or with one call it would have no length.
  const limit = (label, key, look) => {
    const marks = series(label, key);
    const edges = [{ x: 0.5, y: marks[0].y }, { x: points.length + 0.5, y: marks.at(-1).y }];
    return limitLine(label, [edges[0], ...marks, edges[1]], look);
  };
  const limits = isNear ? [limit("room", "room"), limit("compaction starts", "compact_at", { borderDash: [5, 4] })] : [];
  const isEachCall = points.every((point) => point.calls <= 1);
  return {
    type: "bar",
    data: { datasets: [...bars, ...limits, ...lanes.datasets] },
    options: {
      interaction: { mode: "call" },
      plugins: plugins(
        ({ point }) => `${isEachCall ? `Call ${point.number}` : "Fullest call"}, ${stamp(point.time)} UTC`,
        (mark) => (mark.when && !isEachCall ? [...mark.text, `at ${mark.when}`] : mark.text),
      ),
      scales: {
        x: {
          type: "linear", stacked: true, offset: false, min: 0.5, max: points.length + 0.5, grid: { display: false },
          title: { display: true, text: isEachCall ? "call" : "the fullest call in each span of time" },
          ticks: { precision: 0, includeBounds: false, display: isEachCall },
        },
        ...lanes.scales,
        y: { ...mainAxis(isNear ? "tokens" : "tokens (the room is far above)", compact), stacked: true },
      },
    },
  };
}

function sectionsChart(view) {
  const stages = { budgeted: "#8a93a6", requested: "#e69f00", sent: "#0072b2" };
  const datasets = Object.entries(stages).map(([label, backgroundColor]) => (
    { label, backgroundColor, pointStyle: "rect", data: view.sections.map((row) => row[label]) }
  ));
  return {
    type: "bar",
    data: {
      labels: view.sections.map((row) => row.section),
      datasets: datasets.filter(({ data }) => data.some((value) => value !== null)),
    },
    options: {
      indexAxis: "y",
      plugins: { tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${share(item.raw)} of the room` } } },
      scales: { x: { ticks: { callback: share, maxTicksLimit: 6 } } },
    },
  };
}

function drawChart(canvas, name, view) {
  Object.assign(Chart.defaults, {
    animation: false, maintainAspectRatio: false, color: themed("--soft"), borderColor: themed("--rule"),
  });
  Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxHeight: 8 });
  Chart.getChart(canvas)?.destroy();
  new Chart(canvas, { timeline: timelineChart, window: windowChart, sections: sectionsChart }[name](view));
}

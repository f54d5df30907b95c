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
// Each event has a lane of its own under the chart.
const EVENTS = [
  { key: "cut", label: "cut", pointStyle: "triangle", colour: "--ink" },
  { key: "would_cut", label: "would cut", pointStyle: "triangle", colour: "--soft" },
  { key: "cache_breaks", label: "cache break", pointStyle: "rectRot", colour: "--unknown" },
  { key: "refused", label: "refused", pointStyle: "crossRot", colour: "--no" },
  { key: "would_refuse", label: "would refuse", pointStyle: "crossRot", colour: "--soft" },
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

// The datasets and the axis that mark events. `x` gives a point's place.
function eventLanes(points, x) {
  const events = EVENTS.filter(({ key }) => points.some((point) => point[key]));
  const datasets = events.map(({ key, label, pointStyle, colour }) => ({
    type: "scatter", label, yAxisID: "events", pointStyle, pointRadius: 4, clip: false, isEvent: true,
    borderColor: themed(colour), backgroundColor: themed(colour), borderWidth: pointStyle === "crossRot" ? 2 : 0,
    data: points.filter((point) => point[key]).map((point) => (
      { x: x(point), y: label, point, text: `${label}: ${callsOf(point[key])}` }
    )),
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

// Each point carries the words of its own tooltip, so that none shows the place where a mark is drawn as its value.
function plugins(title) {
  return {
    legend: { labels: { filter: (item, data) => !data.datasets[item.datasetIndex].isEvent } },
    tooltip: {
      filter: (item) => item.raw.text,
      callbacks: { title: (items) => (items.length ? title(items[0].raw.point) : ""), label: (item) => item.raw.text },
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
  const margin = Math.max((last - first) / 100, SECOND);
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
  const [first, last] = [points[0].time, points.at(-1).time];
  const lanes = eventLanes(points, (point) => point.time);
  const models = view.models.map((label, model) => ({
    label, yAxisID: "y",
    backgroundColor: `${MODEL_COLOURS[model]}cc`, borderWidth: 0, pointRadius: sent.length > 200 ? 2 : 3.5,
    data: sent.filter((point) => point.model === model).map((point) => ({
      x: point.time, y: point.peak / point.room, point,
      text: `${label}: ${share(point.peak / point.room)} of the room, ${whole(point.peak)} of ${whole(point.room)}`
        + (point.calls > 1 ? ` (fullest of ${callsOf(point.calls)})` : ""),
    })),
  }));
  const x = timeAxis(first, last);
  const isNear = sent.some((point) => point.peak >= NEAR * point.room);
  const room = isNear ? [limitLine("room", [{ x: x.min, y: 1 }, { x: x.max, y: 1 }])] : [];
  return {
    type: "scatter",
    data: { datasets: [...models.filter(({ data }) => data.length), ...room, ...lanes.datasets] },
    options: {
      interaction: { mode: "nearest", intersect: false },
      plugins: plugins((point) => `${stamp(point.time)} UTC`),
      scales: { x, ...lanes.scales, y: mainAxis(isNear ? "share of the room" : "share of the room (100% is far above)", share) },
    },
  };
}

// One conversation's prompts in order, by section.
function windowChart(view) {
  const points = pointsOf(view);
  const lanes = eventLanes(points, (point) => point.number);
  const series = (label, key) => points.map((point) => (
    { x: point.number, y: point[key], point, text: point[key] ? `${label}: ${whole(point[key])} tokens` : "" }
  ));
  const bars = Object.entries(SECTION_COLOURS).filter(([key]) => points.some((point) => point[key])).map(([key, colour]) => ({
    type: "bar", label: key, data: series(key, key), yAxisID: "y", backgroundColor: colour, stack: "prompt",
    pointStyle: "rect", barPercentage: points.length > 100 ? 1 : 0.9, categoryPercentage: 1,
  }));
  const isNear = points.some((point) => point.room && point.peak >= NEAR * point.room);
  const limits = isNear ? [
    limitLine("room", series("room", "room")),
    limitLine("compaction starts", series("compaction starts", "compact_at"), { borderDash: [5, 4] }),
  ] : [];
  const isEachCall = points.every((point) => point.calls <= 1);
  return {
    type: "bar",
    data: { datasets: [...bars, ...limits, ...lanes.datasets] },
    options: {
      interaction: { mode: "nearest", axis: "x", intersect: false },
      plugins: plugins((point) => `${isEachCall ? `Call ${point.number}` : "Fullest call"}, ${stamp(point.time)} UTC`),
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

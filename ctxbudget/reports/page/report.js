"use strict";
(() => {
  const data = JSON.parse(document.getElementById("data").textContent);
  const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  // The Okabe-Ito palette, which stays distinct with any kind of colour blindness.
  const COLOURS = {
    system: "#0072b2", tools: "#56b4e9", memory: "#cc79a7",
    retrieval: "#009e73", tool_results: "#e69f00", history: "#8a93a6",
  };
  const ALERT = "#d55e00";
  const compact = new Intl.NumberFormat("en", { notation: "compact" });

  function add(parent, tag, text = "", className = "") {
    const element = parent.appendChild(document.createElement(tag));
    element.textContent = text;
    element.className = className;
    return element;
  }

  function table(parent, { columns, rows, labels }) {
    const element = add(add(parent, "div"), "table");
    [columns, ...rows].forEach((cells, number) => {
      const row = add(element, "tr");
      cells.forEach((cell, column) => add(row, number ? "td" : "th", cell, column < labels ? "" : "figure"));
    });
  }

  function sections() {
    const stages = { budgeted: "#b9c0cc", requested: "#e69f00", actual: "#0072b2" };
    return {
      type: "bar",
      data: {
        labels: data.sections.map((row) => row.section),
        datasets: Object.entries(stages).map(([label, backgroundColor]) => ({
          label, backgroundColor, data: data.sections.map((row) => row[label]),
        })),
      },
      options: { indexAxis: "y", scales: { x: { ticks: { callback: (value) => `${+(value * 100).toFixed(1)}%`, maxTicksLimit: 6 } } } },
    };
  }

  function timeline() {
    const points = data.timeline;
    const oneDay = points[0].time.slice(0, 10) === points.at(-1).time.slice(0, 10);
    const line = (label, values, look) => ({
      type: "line", label, stack: label, data: points.map(values), pointRadius: 0, borderWidth: 1.5, order: 0,
      stepped: "middle", spanGaps: true, backgroundColor: "transparent", ...look,
    });
    const marks = (label, key, look) =>
      line(label, (point) => (point[key] ? point.peak ?? 0 : null), { showLine: false, pointRadius: 4, ...look });
    const bars = Object.entries(COLOURS).map(([label, backgroundColor]) => ({
      label, backgroundColor, stack: "prompt", order: 1, barPercentage: 1, categoryPercentage: 1,
      data: points.map((point) => point.sections[label]),
    }));
    const datasets = [
      ...bars,
      line("room", (point) => point.room, { borderColor: ALERT }),
      line("compaction starts", (point) => point.compact_at, { borderColor: ALERT, borderDash: [5, 4] }),
      marks("cut", "compactions", { pointStyle: "triangle", rotation: 180, backgroundColor: style("--ink"), borderWidth: 0 }),
      marks("refused", "refusals", { pointStyle: "crossRot", borderColor: ALERT, borderWidth: 2, pointRadius: 6 }),
    ];
    if (points.some((point) => point.calls > 1)) {
      datasets.push(line("largest call (bars are means)", (point) => point.peak, { borderColor: style("--soft"), borderWidth: 1 }));
    }
    return {
      type: "bar",
      data: {
        labels: points.map((point) => (oneDay ? point.time.slice(11, 19) : point.time.slice(5, 16).replace("T", " "))),
        datasets: datasets.filter((set) => set.data.some((value) => value || (value === 0 && set.showLine === false))),
      },
      options: {
        interaction: { mode: "index", intersect: false },
        scales: {
          x: { stacked: true, grid: { display: false }, ticks: { maxTicksLimit: 8, maxRotation: 0, autoSkipPadding: 20 } },
          y: { stacked: true, grace: "3%", ticks: { callback: (value) => compact.format(value) } },
        },
      },
    };
  }

  function spend() {
    return {
      type: "bar",
      data: {
        labels: Object.keys(data.spend),
        datasets: [{ label: "dollars", backgroundColor: COLOURS.system, data: Object.values(data.spend).map(Number) }],
      },
      options: { indexAxis: "y", plugins: { legend: { display: false } }, scales: { x: { title: { display: true, text: "dollars" } } } },
    };
  }

  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: style("--soft"), borderColor: style("--rule") });
  Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxHeight: 8 });
  Chart.defaults.datasets.bar.pointStyle = "rect";
  Chart.defaults.datasets.line.pointStyle = "line";
  document.getElementById("scope").textContent = data.scope;
  for (const part of data.parts) {
    const section = add(document.querySelector("main"), "section");
    add(section, "h2", part.title);
    add(section, "p", part.lead);
    const row = add(section, "div", "", "row");
    const canvas = part.chart && add(add(row, "div", "", `chart ${part.chart}`), "canvas");
    part.tables.forEach((each) => table(row, each));
    add(section, "p", part.note, "note");
    if (canvas) {
      canvas.setAttribute("role", "img");
      canvas.setAttribute("aria-label", part.title);
      new Chart(canvas, { sections, timeline, spend }[part.chart]());
    }
  }
})();

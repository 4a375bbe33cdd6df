"use strict";
// A step chart over time, in SVG. Text is only ever set as text.

const MARGIN = { left: 48, right: 14, top: 32, bottom: 24 };
const TIME_STEPS = [1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const DAY = 86400;
const MARK_SHAPES = {
  up: "m-4.5 4l4.5-8l4.5 8z",
  down: "m-4.5-4l4.5 8l4.5-8z",
  event: "m0-5l4.5 5l-4.5 5l-4.5-5z",
  violation: "m-4-4h8v8h-8z",
};
const MARK_NAMES = { up: "scaled up", down: "scaled down", event: "event", violation: "violation" };

function html(parent, tag, className = "", text = "") {
  const node = parent.appendChild(document.createElement(tag));
  node.className = className;
  node.textContent = text;
  return node;
}

function svg(parent, tag, attributes, text = "") {
  const node = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function formatTime(seconds) {
  const units = [["d", DAY, Infinity], ["h", 3600, 24], ["m", 60, 60], ["s", 1, 60]];
  const parts = units.map(([unit, size, most]) => [Math.floor(seconds / size) % most, unit]);
  return parts.filter(([amount]) => amount).map((part) => part.join("")).join(" ") || "0";
}

function formatNumber(value, notation = "standard") {
  return value.toLocaleString("en", { notation, maximumFractionDigits: value < 100 ? 2 : 0 });
}

function valueStep(most, whole) {
  const rough = most / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  return whole ? Math.max(step, 1) : step;
}

function timeStep(end, width) {
  const rough = end / Math.max(width / 90, 2);
  return TIME_STEPS.find((step) => step >= rough) || Math.ceil(rough / DAY) * DAY;
}

function drawLegend(parent, chart) {
  const key = (className, name) => {
    const item = html(parent, "span", "key");
    html(item, "i", className);
    item.append(name);
  };
  for (const series of chart.series) key(series.kind, series.name);
  if (chart.shortfall) key("short", "short");
  if (chart.bands.length) key("band", "fault");
  for (const kind of new Set((chart.marks || []).map((mark) => mark.kind))) {
    key(`mark ${kind}`, MARK_NAMES[kind]);
  }
}

// Returns the scale of the time axis, and the line that follows the pointer.
function plot(picture, chart, width, height) {
  const bottom = height - MARGIN.bottom;
  const most = chart.series.reduce((top, each) => Math.max(top, ...each.values), 0) || 1;
  const step = valueStep(most, chart.whole);
  const top = Math.ceil(most / step) * step;
  const x = (time) => MARGIN.left + (time / chart.end) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);
  const next = (i) => x(chart.times[i + 1] ?? chart.end).toFixed(1);

  for (const band of chart.bands) {
    const size = { width: Math.max(x(band.until) - x(band.from), 2), height: bottom - MARGIN.top };
    svg(picture, "rect", { class: "band", x: x(band.from), y: MARGIN.top, ...size });
  }
  for (let i = 0; i <= Math.round(top / step); i++) {
    svg(picture, "path", { class: "grid", d: `M${x(0)} ${y(i * step)}H${x(chart.end)}` });
    const label = i * step < 1e4 ? formatNumber(i * step) : (i * step).toLocaleString("en", { notation: "compact" });
    svg(picture, "text", { x: MARGIN.left - 8, y: y(i * step) + 4, "text-anchor": "end" }, label);
  }
  for (let time = 0; time <= chart.end; time += timeStep(chart.end, width)) {
    const anchor = x(time) > width - 40 ? "end" : "middle";
    svg(picture, "text", { x: x(time), y: height - 6, "text-anchor": anchor }, formatTime(time));
  }
  const steps = (values) => values.map((value, i) => `V${y(value).toFixed(1)}H${next(i)}`).join("");
  for (const series of chart.series.filter((each) => each.filled)) {
    const d = `M${x(0)} ${bottom}${steps(series.values)}V${bottom}z`;
    svg(picture, "path", { class: `area ${series.kind}`, d });
  }
  if (chart.shortfall) {
    const [need, have] = chart.shortfall.map((index) => chart.series[index].values);
    const gap = (time, i) => `M${x(time).toFixed(1)} ${y(have[i])}V${y(need[i])}H${next(i)}V${y(have[i])}z`;
    const d = chart.times.map((time, i) => (need[i] > have[i] ? gap(time, i) : "")).join("");
    svg(picture, "path", { class: "short", d });
  }
  for (const series of chart.series) {
    const d = `M${x(0)} ${y(series.values[0])}${steps(series.values)}`;
    svg(picture, "path", { class: `line ${series.kind}`, d });
  }
  for (const [kind, shape] of Object.entries(MARK_SHAPES)) {
    const marks = (chart.marks || []).filter((mark) => mark.kind === kind);
    const row = MARGIN.top - (kind === "down" ? 10 : 21);
    const d = marks.map((mark) => `M${x(mark.time).toFixed(1)} ${row}${shape}`).join("");
    svg(picture, "path", { class: `mark ${kind}`, d });
  }
  return { x, cursor: svg(picture, "path", { class: "cursor" }), bottom };
}

function describeMoment(tip, chart, time, reach) {
  const index = Math.max(chart.times.findLastIndex((each) => each <= time), 0);
  tip.replaceChildren();
  html(tip, "b", "", formatTime(time));
  for (const series of chart.series) {
    html(tip, "div", "", `${series.name}: ${formatNumber(series.values[index])}`);
  }
  const notes = [
    ...chart.bands.filter((band) => band.from <= time && time < band.until),
    ...(chart.marks || []).filter((mark) => Math.abs(mark.time - time) <= reach),
  ];
  for (const note of notes.slice(0, 4)) html(tip, "div", "note", note.text);
}

function drawChart(parent, chart) {
  const figure = html(parent, "figure", "chart");
  const caption = html(figure, "figcaption");
  html(caption, "b", "", chart.title);
  drawLegend(caption, chart);
  const label = `${chart.title}. The arrow keys move through time.`;
  const picture = svg(figure, "svg", { role: "img", tabindex: 0, "aria-label": label, height: 220 });
  const tip = html(figure, "div", "tip");
  tip.setAttribute("aria-live", "polite");
  let drawn;
  let shown = 0;

  const show = (time) => {
    shown = Math.min(Math.max(time, 0), chart.end);
    const at = drawn.x(shown);
    const pixel = chart.end / (drawn.x(chart.end) - drawn.x(0));
    drawn.cursor.setAttribute("d", `M${at} ${MARGIN.top}V${drawn.bottom}`);
    describeMoment(tip, chart, shown, 6 * pixel);
    const left = at < figure.clientWidth / 2 ? at + 12 : at - 12 - tip.offsetWidth;
    tip.style.left = `${Math.max(left, 0)}px`;
  };
  const hide = () => {
    tip.replaceChildren();
    drawn.cursor.removeAttribute("d");
  };
  const redraw = () => {
    picture.replaceChildren();
    drawn = plot(picture, chart, figure.clientWidth, 220);
  };
  picture.addEventListener("pointermove", (event) => {
    const across = event.clientX - picture.getBoundingClientRect().left;
    show(((across - drawn.x(0)) / (drawn.x(chart.end) - drawn.x(0))) * chart.end);
  });
  picture.addEventListener("keydown", (event) => {
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (way) show(shown + (way * chart.end) / 100);
  });
  picture.addEventListener("pointerleave", hide);
  picture.addEventListener("blur", hide);
  redraw();
  new ResizeObserver(redraw).observe(figure);
}

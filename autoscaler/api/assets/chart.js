"use strict";
// A step chart over time, in SVG. Text is only ever set as text.
// Times run from 0 to `end`. With an `origin` in Unix time, they are shown as times of day.
// A value of null is a gap.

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

function formatMoment(unix, withDay = false, withSeconds = !withDay) {
  const date = new Date(unix * 1000);
  const day = withDay || Math.abs(Date.now() - date) > DAY * 1000 ? { month: "short", day: "numeric" } : {};
  const seconds = withSeconds ? { second: "2-digit" } : {};
  return date.toLocaleString("en", { ...day, hour: "2-digit", minute: "2-digit", ...seconds, hourCycle: "h23" });
}

function formatNumber(value) {
  const size = Math.abs(value);
  const digits = size < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: size < 100 ? 2 : 0 };
  return value.toLocaleString("en", digits);
}

// Pairs of a time and its label, at round times.
function timeTicks(chart, width) {
  const step = timeStep(chart.end, width);
  const local = chart.origin === undefined ? 0 : chart.origin - new Date(chart.origin * 1000).getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = (step - (local % step)) % step; time <= chart.end; time += step) {
    const ofDay = new Date(Math.round(local + time) * 1000).toISOString();
    const label = step >= DAY ? ofDay.slice(5, 10) : ofDay.slice(11, step < 60 ? 19 : 16);
    ticks.push([time, chart.origin === undefined ? formatTime(time) : label]);
  }
  return ticks;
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
    key(`mark ${kind}`, (chart.markNames ?? MARK_NAMES)[kind]);
  }
}

// Returns the scale of the time axis, and the line that follows the pointer.
function plot(picture, chart, width, height) {
  const bottom = height - MARGIN.bottom;
  const least = chart.series.reduce((low, each) => Math.min(low, ...each.values), 0);
  const most = chart.series.reduce((high, each) => Math.max(high, ...each.values), 0) || Number(!least);
  const step = valueStep(most - least, chart.whole);
  const [lowest, highest] = [Math.floor(least / step), Math.ceil(most / step)];
  const x = (time) => MARGIN.left + (time / chart.end) * (width - MARGIN.left - MARGIN.right);
  const y = (value) => bottom - ((value / step - lowest) / (highest - lowest)) * (bottom - MARGIN.top);
  const next = (i) => x(chart.times[i + 1] ?? chart.end).toFixed(1);

  for (const band of chart.bands) {
    const size = { width: Math.max(x(band.until) - x(band.from), 2), height: bottom - MARGIN.top };
    svg(picture, "rect", { class: "band", x: x(band.from), y: MARGIN.top, ...size });
  }
  for (let i = lowest; i <= highest; i++) {
    svg(picture, "path", { class: "grid", d: `M${x(0)} ${y(i * step)}H${x(chart.end)}` });
    const label = Math.abs(i * step) < 1e4 ? formatNumber(i * step) : (i * step).toLocaleString("en", { notation: "compact" });
    svg(picture, "text", { x: MARGIN.left - 8, y: y(i * step) + 4, "text-anchor": "end" }, label);
  }
  for (const [time, label] of timeTicks(chart, width)) {
    const anchor = x(time) > width - 40 ? "end" : "middle";
    svg(picture, "text", { x: x(time), y: height - 6, "text-anchor": anchor }, label);
  }
  const steps = (values) =>
    values.map((value, i) => {
      if (value === null) return "";
      const from = (values[i - 1] ?? null) === null ? `M${x(chart.times[i]).toFixed(1)} ` : "V";
      return `${from}${y(value).toFixed(1)}H${next(i)}`;
    }).join("");
  for (const series of chart.series.filter((each) => each.filled)) {
    const outline = series.values.map((value, i) => `V${y(value ?? 0).toFixed(1)}H${next(i)}`);
    const d = `M${x(0)} ${y(0)}${outline.join("")}V${y(0)}z`;
    svg(picture, "path", { class: `area ${series.kind}`, d });
  }
  if (chart.series.every((each) => each.values.every((value) => value === null))) {
    svg(picture, "text", { class: "no-data", x: x(chart.end / 2), y: y(highest * step * 0.7), "text-anchor": "middle" }, "No data");
  }
  if (chart.shortfall) {
    const [need, have] = chart.shortfall.map((index) => chart.series[index].values);
    const gap = (time, i) => `M${x(time).toFixed(1)} ${y(have[i])}V${y(need[i])}H${next(i)}V${y(have[i])}z`;
    const d = chart.times.map((time, i) => (need[i] > have[i] ? gap(time, i) : "")).join("");
    svg(picture, "path", { class: "short", d });
  }
  for (const series of chart.series) {
    svg(picture, "path", { class: `line ${series.kind}`, d: steps(series.values) });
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
  html(tip, "b", "", chart.origin === undefined ? formatTime(time) : formatMoment(chart.origin + time));
  for (const series of chart.series) {
    const value = series.values[index];
    html(tip, "div", "", `${series.name}: ${value === null ? "no data" : formatNumber(value)}`);
  }
  const notes = [
    ...chart.bands.filter((band) => band.from <= time && time < band.until),
    ...(chart.marks || []).filter((mark) => Math.abs(mark.time - time) <= reach),
  ];
  for (const note of notes.slice(0, 4)) html(tip, "div", "note", note.text);
}

// Returns a function that draws newer data in its place.
function drawChart(parent, first) {
  let chart = first;
  const height = chart.height ?? 220;
  const figure = html(parent, "figure", "chart");
  const caption = html(figure, "figcaption");
  const label = `${chart.title}. The arrow keys move through time.`;
  const picture = svg(figure, "svg", { role: "img", tabindex: 0, "aria-label": label, height });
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
    caption.replaceChildren();
    html(caption, "b", "", chart.title);
    drawLegend(caption, chart);
    picture.replaceChildren();
    drawn = plot(picture, chart, figure.clientWidth, height);
    if (tip.hasChildNodes()) show(shown);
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
  return (newer) => {
    chart = newer;
    redraw();
  };
}

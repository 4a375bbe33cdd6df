"use strict";
// A step chart over time, in SVG. Text is only ever set as text.
// Times run from 0 to `end`. With an `origin` in Unix time, they are shown in UTC,
// as the agent's own sentences give them.
// A value of null is a gap.

const MARGIN = { left: 48, right: 14, top: 32, bottom: 24 };
const TIME_STEPS = [1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const DAY = 86400;
const WIDEST_DIGIT = 8;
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

function formatMoment(unix, withSeconds = true) {
  const [day, time] = new Date(unix * 1000).toISOString().split("T");
  return `${day} ${time.slice(0, withSeconds ? 8 : 5)} UTC`;
}

// Six digits by default, as in the agent's reasoning. A whole part is never rounded away.
function formatNumber(value, digits = 6) {
  if (value && Math.abs(value) < 1e-4) return Number(value.toPrecision(digits)).toExponential();
  const whole = Math.abs(value) >= 10 ** digits;
  return value.toLocaleString("en", whole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

function formatTick(value, step) {
  if (value && (step < 1e-3 || step >= 1e14)) return Number(value.toPrecision(3)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: 3, notation: Math.abs(value) < 1e4 ? "standard" : "compact" });
}

// Pairs of a time and its label, at round times.
function timeTicks(chart, width) {
  const step = timeStep(chart.end, width);
  const origin = chart.origin ?? 0;
  const ticks = [];
  for (let time = (step - (origin % step)) % step; time <= chart.end; time += step) {
    const unix = Math.round(origin + time);
    const date = new Date(unix * 1000);
    const day = date.toLocaleString("en", { month: "short", day: "numeric", timeZone: "UTC" });
    const label = unix % DAY ? date.toISOString().slice(11, step < 60 ? 19 : 16) : day;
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
  const labels = Array.from({ length: highest - lowest + 1 }, (_, i) => formatTick((lowest + i) * step, step));
  const left = Math.max(MARGIN.left, ...labels.map((label) => label.length * WIDEST_DIGIT + 8));
  const x = (time) => left + (time / chart.end) * (width - left - MARGIN.right);
  const y = (value) => bottom - ((value / step - lowest) / (highest - lowest)) * (bottom - MARGIN.top);
  const next = (i) => x(chart.times[i + 1] ?? chart.end).toFixed(1);

  for (const band of chart.bands) {
    const size = { width: Math.max(x(band.until) - x(band.from), 2), height: bottom - MARGIN.top };
    svg(picture, "rect", { class: "band", x: x(band.from), y: MARGIN.top, ...size });
  }
  for (let i = lowest; i <= highest; i++) {
    svg(picture, "path", { class: "grid", d: `M${x(0)} ${y(i * step)}H${x(chart.end)}` });
    svg(picture, "text", { x: left - 8, y: y(i * step) + 4, "text-anchor": "end" }, labels[i - lowest]);
  }
  if (chart.origin !== undefined) svg(picture, "text", { x: 0, y: height - 6 }, "UTC");
  for (const [time, label] of timeTicks(chart, width)) {
    // It would run into the name of the zone.
    if (chart.origin !== undefined && x(time) - (label.length * WIDEST_DIGIT) / 2 < 28) continue;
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
  let pointer = "";

  const show = (time) => {
    shown = Math.min(Math.max(time, 0), chart.end);
    const at = drawn.x(shown);
    const pixel = chart.end / (drawn.x(chart.end) - drawn.x(0));
    drawn.cursor.setAttribute("d", `M${at} ${MARGIN.top}V${drawn.bottom}`);
    describeMoment(tip, chart, shown, 6 * pixel);
    const left = at < figure.clientWidth / 2 ? at + 12 : at - 12 - tip.offsetWidth;
    tip.style.left = `${Math.max(Math.min(left, figure.clientWidth - tip.offsetWidth), 0)}px`;
  };
  const hide = () => {
    tip.replaceChildren();
    // Or, though unseen, it would widen the page once the phone is turned.
    tip.style.left = "";
    drawn.cursor.removeAttribute("d");
  };
  const redraw = () => {
    // A chart that is hidden has no width, and is drawn when it gets one.
    if (drawn && !figure.clientWidth) return;
    caption.replaceChildren();
    html(caption, "b", "", chart.title);
    drawLegend(caption, chart);
    picture.replaceChildren();
    drawn = plot(picture, chart, figure.clientWidth, height);
    if (tip.hasChildNodes()) show(shown);
  };
  const follow = (event) => {
    pointer = event.pointerType;
    const across = event.clientX - picture.getBoundingClientRect().left;
    show(((across - drawn.x(0)) / (drawn.x(chart.end) - drawn.x(0))) * chart.end);
  };
  picture.addEventListener("pointermove", follow);
  // A finger leaves as soon as it lifts, so its tip stays until the focus goes elsewhere.
  picture.addEventListener("pointerdown", (event) => {
    picture.classList.add("pressed");
    if (event.pointerType !== "mouse") picture.focus({ preventScroll: true });
    follow(event);
  });
  picture.addEventListener("pointerleave", () => pointer === "mouse" && hide());
  picture.addEventListener("pointercancel", hide);
  picture.addEventListener("keydown", (event) => {
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (way) show(shown + (way * chart.end) / 100);
  });
  picture.addEventListener("blur", () => {
    picture.classList.remove("pressed");
    hide();
  });
  redraw();
  new ResizeObserver(redraw).observe(figure);
  return (newer) => {
    chart = newer;
    redraw();
  };
}

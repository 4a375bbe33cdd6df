
// A policy's past, from the decision log: its count by the hour, and each entry with its reasoning.

const ENTRY_LIMITS = [200, 1000, 5000];
const KINDS = {
  scaled: "ok", "would-scale": "wanted", failed: "error", observed: "running", missed: "warning",
  drain: "running", condition: "warning", alert: "error", cleared: "ok",
};
const HOLD_TONES = {
  "failed-check": "error", "no-status": "error",
  bounds: "warning", blocked: "warning", "release-failed": "warning", paused: "warning", pinned: "warning",
};
const MOVES = ["scaled", "would-scale", "failed", "observed"];

// It also takes an entry of a policy's own `history`, which has the same fields.
function describeEntry(entry) {
  if (!MOVES.includes(entry.kind)) return sentence(entry.reason);
  const move = `${entry.before ?? "?"} → ${entry.unit ? `${entry.count} ${entry.unit}` : entry.count}`;
  if (entry.wanted === null) return `${move}: ${entry.reason}`;
  const ours = entry.wanted === entry.count ? "the same" : entry.wanted;
  return `${move} by someone else. This agent would have chosen ${ours}: ${entry.reason}`;
}

function marksOf(entries, origin, isDryRun) {
  const verbs = entries.some((entry) => entry.unit) ? ["would resize", "resized"] : ["would scale", "scaled"];
  const verb = verbs[isDryRun ? 0 : 1];
  const marks = entries
    .filter((entry) => MOVES.includes(entry.kind) && entry.time >= origin)
    .map((entry) => {
      const kind = { failed: "violation", observed: "event" }[entry.kind] ?? (entry.count > entry.before ? "up" : "down");
      return { time: entry.time - origin, kind, text: describeEntry(entry) };
    });
  return { marks, markNames: { up: `${verb} up`, down: `${verb} down`, event: "someone else", violation: "failed" } };
}

function chartOfHours({ agent, since, until, hours, entries, more, earlier }) {
  // A young log would be a sliver at the edge of a long period.
  const first = more || earlier.length ? since : Math.min(hours[0].time, entries.at(-1)?.time ?? until);
  const last = Math.min(until, agent.time);
  const origin = Math.floor(Math.max(Math.min(first, last - HOUR), since) / HOUR) * HOUR;
  const end = Math.max(last - origin, 1);
  const times = Array.from({ length: Math.ceil(end / HOUR) }, (_, index) => index * HOUR);
  // A job that was purged and run again has two IDs, and so two rows for one hour.
  const byTime = Map.groupBy(hours.filter((each) => each.seconds), (each) => each.time - origin);
  const column = (pick) => times.map((time) => (byTime.has(time) ? pick((name) => byTime.get(time).map((each) => each[name])) : null));
  const sum = (values) => values.reduce((total, value) => total + value);
  const mean = (all) => Math.round((100 * sum(all("instance_seconds"))) / sum(all("seconds"))) / 100;
  return {
    title: hours[0].unit ? `Reserved ${hours[0].unit}, by the hour` : "Desired count, by the hour",
    origin, end, times, bands: [], whole: true,
    // Marks for only the newest entries would say that nothing happened before them.
    ...marksOf(more ? [] : entries, origin, entries.some((entry) => entry.kind === "would-scale")),
    series: [
      { name: "peak", kind: "load", values: column((all) => Math.max(...all("peak"))), filled: true },
      { name: "mean", kind: "running", values: column(mean) },
      { name: "low", kind: "desired", values: column((all) => Math.min(...all("low"))) },
    ],
  };
}

function drawEntry(item, entry) {
  if (item.hasChildNodes()) return;
  const opens = entry.steps.length > 0;
  const details = opens ? html(item, "details") : item;
  const line = html(details, opens ? "summary" : "div", "entry");
  html(line, "time", "quiet", formatMoment(entry.time));
  const differs = entry.kind === "observed" && entry.wanted !== null && entry.wanted !== entry.count;
  // A resize has a state, which says whether it undoes another.
  const name = differs ? "differs" : ["held", "scaled"].includes(entry.kind) ? (entry.state ?? entry.kind) : entry.kind;
  const tone = differs || name === "undone" ? "warning" : (KINDS[entry.kind] ?? HOLD_TONES[entry.state] ?? "off");
  tag(html(line, "span"), tone, name);
  const text = html(line, "span", "", describeEntry(entry));
  if (!entry.agent) html(text, "small", "", " (from Nomad's scaling events)");
  // Thousands of entries may be listed, and few are opened.
  details.addEventListener("toggle", () => {
    drawSteps(details, entry.steps);
    if (entry.agent) html(details, "small", "", `Recorded by ${entry.agent}`);
  }, { once: true });
}

function historyCard(parent, id, params) {
  const inside = card(parent, "History", "history");
  const period = periodChoice(inside, params, "24h", () => {
    limit = ENTRY_LIMITS[0];
    load();
  });
  const [failure, shown] = [html(inside, "div"), html(inside, "div")];
  const [span, gaps, chart] = [html(shown, "p", "meta"), html(shown, "div"), html(shown, "div")];
  const log = Object.assign(html(shown, "div", "scroll"), { tabIndex: 0 });
  const [entries, last] = [html(log, "ol", "entries"), html(log, "p", "pager")];
  const [before, earlier] = [html(log, "h3", "", "Before this period"), html(log, "ol", "entries")];
  let limit = ENTRY_LIMITS[0];
  let pending = "";
  let asked = null;
  let newestSeen;
  let redraw;
  inside.parentNode.hidden = shown.hidden = true;

  const draw = (past) => {
    const keyOf = (entry) => JSON.stringify([entry.time, entry.kind, entry.state, entry.reason]);
    span.textContent = describePeriod(past);
    drawGaps(gaps, past.gaps);
    chart.hidden = !past.hours.some((each) => each.seconds);
    if (!chart.hidden) (redraw ??= drawChart(chart, chartOfHours(past)))(chartOfHours(past));
    syncChildren(entries, past.entries, keyOf, "li", drawEntry);
    // With entries left out between them, these would seem to lead straight to the oldest shown.
    syncChildren(earlier, past.more ? [] : past.earlier, keyOf, "li", drawEntry);
    before.hidden = !earlier.hasChildNodes();
    refill(last, [past.more, past.more ? past.entries.length : !past.entries.length], () => {
      if (!past.entries.length) last.append("Nothing is recorded in this period.");
      if (!past.more) return;
      const higher = ENTRY_LIMITS.find((each) => each > limit);
      last.append(`These are the newest ${formatNumber(past.entries.length)}.${higher ? "" : " Choose a shorter period for the rest."}`);
      if (higher) button(last, "Show older", () => load((limit = higher)));
    });
  };
  const load = async () => {
    const query = { policy: id, ...period.query(), limit };
    const wanted = (pending = JSON.stringify(query));
    asked = stopwatch();
    inside.ariaBusy = shown.query !== wanted;
    const answer = await ask("v1/history", query, DEADLINE_FOR_THE_PAST);
    if (pending !== wanted) return;
    [pending, inside.ariaBusy] = ["", false];
    inside.parentNode.hidden = answer.status === 404;
    const why = answer.found ? "" : answer.error || "the agent did not answer";
    refill(failure, why, () => why && banner(failure, "error", "The history cannot be read:", `${why}. Trying again.`));
    if (answer.found) shown.query = wanted;
    // What is left of another period must not pass for this one's.
    shown.hidden = shown.query !== wanted;
    if (answer.found) draw(answer.content);
  };

  return {
    // The route asks Nomad and the other agents, so it is not polled as the policy is.
    refresh(policy) {
      const newest = policy?.history[0]?.time;
      if (policy) inside.parentNode.hidden = false;
      if (pending || (asked && asked() < PAST_EVERY && newest === newestSeen)) return;
      newestSeen = newest;
      load();
    },
  };
}

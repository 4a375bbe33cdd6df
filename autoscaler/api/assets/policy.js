
// One policy: its charts, with the reasoning beside them.

const KINDS = { scaled: "ok", "would-scale": "wanted", failed: "error", observed: "running", held: "off" };

function ago(agent, time) {
  const seconds = Math.max(Math.round(agent.time - time), 0);
  return seconds ? `${formatTime(seconds).split(" ").slice(0, 2).join(" ")} ago` : "just now";
}

function describeHappening(entry) {
  if (entry.kind === "held") return sentence(entry.reason);
  const move = `${entry.before} → ${entry.count}`;
  if (entry.wanted === null) return `${move}: ${entry.reason}`;
  const ours = entry.wanted === entry.count ? "the same" : entry.wanted;
  return `${move} by someone else. This agent would have chosen ${ours}: ${entry.reason}`;
}

function describePause(pause) {
  const until = pause.until === null ? "until it is resumed" : `until ${formatMoment(pause.until, true)}`;
  return `${pause.by ? `By ${pause.by}, ` : ""}${until}${pause.reason ? `: ${pause.reason}` : "."}`;
}

function drawAlerts(holder, policy) {
  const title = policy.target === null ? "Error:" : "Error, so its last good version runs:";
  for (const error of policy.errors) banner(holder, "error", title, error);
  if (policy.pause) banner(holder, "warning", `${sentence(policy.pause.only ?? "scaling")} is paused.`, sentence(describePause(policy.pause)));
  for (const each of policy.troubles) {
    const since = `(since ${formatMoment(each.since)})`;
    banner(holder, policy.severity === "error" ? "error" : "warning", `${sentence(each.message)}:`, `${each.cause} ${since}`);
  }
  for (const warning of policy.warnings) banner(holder, "off", "Note:", warning);
}

function figuresOf(agent, policy) {
  const figures = [
    ["Running", policy.running ?? "–"],
    ["Desired", policy.desired ?? "–", policy.wanted !== null && policy.wanted !== policy.desired && `${policy.wanted} wanted`],
    ["Limits", `${policy.min} to ${policy.max}`],
    ["Cooldown", policy.cooldown_left ? formatTime(Math.ceil(policy.cooldown_left)) : "none"],
    ["Evaluated", policy.evaluated_at === null ? "not yet" : ago(agent, policy.evaluated_at), `every ${formatTime(policy.interval)}`],
  ];
  if (!policy.shadow) return figures;
  const { would_scale: would, agreed, differed } = policy.shadow;
  return [...figures, ["Would have scaled", would], ["Agreed with", `${agreed} of ${agreed + differed}`, "real changes"]];
}

function chartsOf(agent, policy) {
  const { times, desired, running, wanted, metrics } = policy.samples;
  if (!times.length) return [];
  const origin = times[0];
  const end = Math.max(agent.time - origin, policy.interval);
  const shared = { origin, end, times: times.map((time) => time - origin), bands: [] };
  const marks = policy.history
    .filter((entry) => entry.kind !== "held" && entry.time >= origin)
    .map((entry) => {
      const way = entry.count > entry.before ? "up" : "down";
      const kind = { failed: "violation", observed: "event" }[entry.kind] ?? way;
      return { time: entry.time - origin, kind, text: describeHappening(entry) };
    });
  const verb = policy.dry_run ? "would scale" : "scaled";
  const counts = {
    ...shared,
    title: "Count",
    whole: true,
    marks,
    markNames: { up: `${verb} up`, down: `${verb} down`, event: "someone else", violation: "failed" },
    series: [
      { name: "running", kind: "running", values: running, filled: true },
      { name: "desired", kind: "desired", values: desired },
      { name: "wanted", kind: "wanted", values: wanted },
    ],
  };
  const ofMetric = (each) => ({
    ...shared,
    title: `Check “${each.check}”`,
    height: 160,
    series: [{ name: "metric", kind: "metric", values: each.values, filled: true }],
  });
  return [counts, ...metrics.map(ofMetric)];
}

function drawChecks(holder, checks) {
  const body = table(holder, "facts", ["Check", "Vote", "Value", "Query", "Strategy"]);
  for (const check of checks) {
    const row = html(body, "tr");
    const name = html(row, "td");
    html(name, "b", "", check.name);
    if (check.group) html(name, "small", "", ` in ${check.group}`);
    const moves = ["up", "down"].includes(check.vote);
    tag(html(row, "td"), check.vote, moves ? `${check.vote} to ${check.count}` : check.vote).title = check.reason;
    html(row, "td", "", check.value === null ? "" : formatNumber(check.value));
    const query = html(row, "td", "wraps");
    if (check.source) html(query, "code", "", check.query).after(html(query, "small", "", ` from ${check.source}`));
    html(row, "td", "", check.strategy);
  }
}

function drawDrains(holder, drains) {
  const body = table(holder, "facts", ["Node", "Stage", "Instance", "Work is waited for"]);
  for (const drain of drains) {
    const row = html(body, "tr");
    html(html(row, "td"), "b", "", drain.node);
    tag(html(row, "td"), "running", drain.stage);
    html(html(row, "td"), "code", "", drain.instance);
    html(row, "td", "", drain.deadline === null ? drain.waiting_for || "without a deadline" : `until ${formatMoment(drain.deadline)}`);
  }
}

function drawHistory(holder, history) {
  if (!history.length) return html(holder, "span", "quiet", "Nothing has happened since the agent took this policy on.");
  const body = table(holder, "facts", ["When", "What", "Why"]);
  for (const entry of history) {
    const row = html(body, "tr");
    html(row, "td", "quiet", formatMoment(entry.time));
    const differs = entry.wanted !== null && entry.wanted !== entry.count;
    tag(html(row, "td"), differs ? "warning" : KINDS[entry.kind], entry.state ?? (differs ? "differs" : entry.kind));
    html(row, "td", "", describeHappening(entry));
  }
}

function policyView(holder, id) {
  html(holder, "a", "back", "← All policies").href = app.lastList;
  app.lastPolicy = id;
  const gone = html(holder, "section");
  emptyState(gone, "There is no such policy", "It may have been removed, or its job purged.");
  const page = html(holder, "div");
  const title = Object.assign(html(page, "h1"), { tabIndex: -1 });
  const [lead, meta, alerts] = [html(page, "p", "lead"), html(page, "p", "meta"), html(page, "div")];
  const card = (parent, heading, className = "") => {
    const section = html(parent, "section", className);
    if (heading) html(section, "h2", "", heading);
    return html(section, "div");
  };
  const figures = card(page, "", "summary");
  const split = html(page, "div", "split");
  const [charts, steps] = [card(split, ""), card(split, "Reasoning", "reasoning")];
  const [drains, checks, history] = ["Nodes that are leaving", "Checks", "History"].map((name) => card(page, name));
  Object.assign(history, { className: "scroll", tabIndex: 0 });
  let redraws = [];
  gone.hidden = page.hidden = true;

  return {
    url: () => `v1/policies/${encodeURIComponent(id)}`,
    show({ agent, policy }) {
      const first = page.hidden;
      [gone.hidden, page.hidden] = [true, false];
      document.title = `${policy.name} · Autoscaler`;
      refill(title, [policy.name, policy.state, policy.severity], () => {
        title.append(`${policy.name} `);
        stateTag(title, policy);
      });
      if (first) title.focus();
      const runs = policy.target !== null && policy.state !== "standby";
      const said = policy.state === "invalid" && policy.errors.length ? "it is not run until this is put right" : policy.reason;
      refill(lead, said, () => lead.append(sentence(said)));
      const about = [policy.target && `Scales ${policy.target}`, policy.dry_run && !policy.shadow && "dry run", `from ${policy.source === "file" ? "a file" : "a jobspec"}`, policy.id];
      refill(meta, about, () => meta.append(sentence(about.filter(Boolean).join(" · "))));
      const troubles = policy.troubles.map((each) => [each.message, each.cause]);
      refill(alerts, [policy.errors, policy.warnings, policy.pause, troubles, policy.severity], () => drawAlerts(alerts, policy));
      for (const part of [figures, checks, history]) part.parentNode.hidden = !runs;
      split.hidden = !runs || policy.evaluated_at === null;
      drains.parentNode.hidden = !policy.drains.length;
      if (!runs) return;

      refill(figures, figuresOf(agent, policy), () => {
        const list = html(figures, "dl", "figures");
        for (const [name, value, note] of figuresOf(agent, policy)) {
          const item = html(list, "div");
          html(item, "dt", "", name);
          html(html(item, "dd", "", value), "small", "", note || "");
        }
      });
      const drawn = chartsOf(agent, policy);
      refill(charts, drawn.map((chart) => chart.title), () => {
        redraws = drawn.map((chart) => drawChart(charts, chart));
      });
      drawn.forEach((chart, index) => redraws[index](chart));
      refill(steps, policy.steps, () => {
        const list = html(steps, "ol", "steps");
        for (const step of policy.steps) {
          const item = html(list, "li", step.stage === "result" ? "result" : "");
          html(item, "small", "", step.stage).after(sentence(step.text));
        }
      });
      refill(drains, policy.drains, () => drawDrains(drains, policy.drains));
      refill(checks, policy.checks, () => drawChecks(checks, policy.checks));
      refill(history, policy.history, () => drawHistory(history, policy.history));
    },
    missing() {
      [gone.hidden, page.hidden] = [false, true];
      showAgent({ role: "single", problems: [] });
    },
    key(event) {
      if (event.key === "Escape") location.hash = app.lastList;
    },
  };
}


// One policy: its charts, with the reasoning beside them.

function signed(order, when) {
  return sentence(`${order.by ? `by ${order.by}, ` : ""}${when}${order.reason ? `: ${order.reason}` : "."}`);
}

function drawPause(holder, pause) {
  const until = pause.until === null ? "until it is resumed" : `until ${formatMoment(pause.until, false)}`;
  banner(holder, "warning", `${sentence(pause.only ?? "scaling")} is paused.`, signed(pause, until));
}

function drawPin(holder, pin, isAhead) {
  let counts = pin.min === pin.max ? pin.min : `between ${pin.min} and ${pin.max}`;
  if (pin.min === null) counts = `at most ${pin.max}`;
  if (pin.max === null) counts = `at least ${pin.min}`;
  const when = `${isAhead ? `from ${formatMoment(pin.since, false)} ` : ""}until ${formatMoment(pin.until, false)}`;
  banner(holder, isAhead ? "off" : "warning", `The count ${isAhead ? "will be" : "is"} pinned to ${counts}.`, signed(pin, when));
}

// The list's note, unless another banner here says the same at more length.
function noteOf({ note, errors, troubles, pause, pin }) {
  if (!note || [...errors, ...troubles.map((each) => each.cause)].some((said) => said && note.includes(said))) return "";
  return (pause || pin) && /^(\S+ is paused|the count is pinned)/.test(note) ? "" : note;
}

function drawAlerts(holder, policy, isPinAhead) {
  if (noteOf(policy)) banner(holder, policy.severity === "ok" ? "running" : policy.severity, "", sentence(policy.note));
  const title = policy.target === null ? "Error:" : "Error, so its last good version runs:";
  for (const error of policy.errors) banner(holder, "error", title, error);
  if (policy.pause) drawPause(holder, policy.pause);
  if (policy.pin) drawPin(holder, policy.pin, isPinAhead);
  for (const each of policy.troubles) {
    const since = `(since ${formatMoment(each.since)})`;
    banner(holder, policy.severity === "error" ? "error" : "warning", `${sentence(each.message)}:`, `${each.cause} ${since}`);
  }
  for (const warning of policy.warnings) banner(holder, "off", "Note:", warning);
}

function figuresOfASize(size) {
  const told = (number) => formatAmount(number, size.unit);
  const limits = [size.min && `min ${told(size.min)}`, size.max !== null && `max ${told(size.max)}`];
  const isSure = size.advised !== null && size.confidence && size.confidence !== "none";
  return [
    ["Reserved", told(size.reserved), limits.filter(Boolean).join(", ")],
    ["Advised", told(size.advised), isSure && `${size.confidence} confidence`],
    ["Typical use", told(size.typical)],
    ["Peak use", told(size.peak), size.at_risk && "at risk"],
  ];
}

function figuresOfACount(policy) {
  const [limits, own] = [describeRange(policy.min, policy.max), describeRange(policy.own_min, policy.own_max)];
  return [
    ["Running", policy.running ?? "–"],
    ["Desired", policy.desired ?? "–", policy.wanted !== null && policy.wanted !== policy.desired && `${policy.wanted} wanted`],
    ["Limits", limits, own !== limits && `its own: ${own}`],
  ];
}

function figuresOf(policy) {
  const figures = [
    ...(policy.size ? figuresOfASize(policy.size) : figuresOfACount(policy)),
    ["Cooldown", policy.cooldown_left ? formatTime(Math.ceil(policy.cooldown_left)) : "none"],
    ["Evaluated", policy.evaluated_at === null ? "not yet" : ago(policy.evaluated_at), `every ${formatTime(policy.interval)}`],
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
  const counts = {
    ...shared,
    title: "Count",
    whole: true,
    ...marksOf(policy.history, origin, policy.dry_run),
    series: [
      { name: "running", kind: "running", values: running, filled: true },
      { name: "desired", kind: "desired", values: desired },
      { name: "wanted", kind: "wanted", values: wanted },
    ],
  };
  if (policy.size) {
    const series = [
      { name: "use", kind: "running", values: metrics[0]?.values ?? running, filled: true },
      { name: "reserved", kind: "desired", values: desired },
      { name: "advised", kind: "wanted", values: wanted },
    ];
    return [{ ...counts, title: `Size, in ${policy.size.unit}`, series }];
  }
  const ofMetric = (each) => ({
    ...shared,
    title: `Check “${each.check}”`,
    height: 160,
    series: [{ name: "metric", kind: "metric", values: each.values, filled: true }],
  });
  return [counts, ...metrics.map(ofMetric)];
}

// With as many digits as tell it from each number of its strategy, such as a bound that it has passed.
function formatReading({ value, strategy }) {
  const others = (strategy.match(/-?\d+(\.\d+)?(e[-+]?\d+)?/g) ?? []).map(Number).filter((each) => each !== value);
  let digits = 6;
  while (digits < 17 && others.some((each) => formatNumber(each, digits) === formatNumber(value, digits))) digits++;
  return formatNumber(value, digits);
}

function drawChecks(holder, checks, unit) {
  const body = table(holder, "facts", ["Check", "Vote", "Value", "Query", "Strategy"]);
  for (const check of checks) {
    const row = html(body, "tr");
    const name = html(row, "td");
    html(name, "b", "", check.name);
    if (check.group) html(name, "small", "", ` in ${check.group}`);
    const moves = ["up", "down"].includes(check.vote);
    tag(html(row, "td"), check.vote, moves ? `${check.vote} to ${formatAmount(check.count, unit)}` : check.vote);
    labelledCell(row, "Value", check.value === null ? "" : unit ? formatAmount(check.value, unit) : formatReading(check));
    const query = html(row, "td", "wraps");
    if (check.source) html(query, "code", "", check.query).after(html(query, "small", "", ` from ${check.source}`));
    html(html(row, "td", "", check.strategy), "small", "below", sentence(check.reason));
  }
}

function drawMissing(holder, agent) {
  if (agent.has_policies) emptyState(holder, "There is no such policy", "It may have been removed, or its job purged.");
  else emptyState(holder, "The agent cannot read the policies", "So it does not know whether this one exists. It appears here once it can.");
}

function leadOf(policy) {
  if (policy.state === "invalid" && policy.errors.length) return "It is not run until this is put right";
  // A banner says the same.
  if (policy.troubles.some((each) => each.cause && policy.reason === `${each.message}: ${each.cause}`)) return "";
  if ((policy.state === "paused" && policy.pause) || (policy.state === "pinned" && policy.pin)) return "";
  return reasonOf(policy);
}

function policyView(holder, id, params) {
  html(holder, "a", "back", "← All policies").href = app.lastList;
  app.lastPolicy = id;
  const gone = html(holder, "section");
  const page = html(holder, "div");
  const title = Object.assign(html(page, "h1"), { tabIndex: -1 });
  const [lead, meta, alerts] = [html(page, "p", "lead"), html(page, "p", "meta"), html(page, "div")];
  const figures = card(page, "", "summary");
  const drains = card(page, "Nodes that are leaving", "drains");
  const split = html(page, "div", "split");
  const [charts, steps] = [card(split, ""), card(split, "Reasoning", "reasoning")];
  const [checks, plan] = [card(page, "Checks"), card(page, "Node plan", "plan")];
  // Outside the rest, since the log outlasts the policy and needs no Nomad.
  const past = historyCard(holder, id, params);
  let redraws = [];
  let running = null;
  gone.hidden = page.hidden = true;

  return {
    load: () => askForPolicy(id),
    show({ found, content: { agent, policy } }) {
      const first = page.hidden;
      [gone.hidden, page.hidden, running] = [found, !found, null];
      past.refresh(policy);
      if (!found) return refill(gone, agent.has_policies, () => drawMissing(gone, agent));
      document.title = `${policy.name} · Autoscaler`;
      refill(title, [policy.name, policy.state, policy.severity], () => {
        title.append(`${policy.name} `);
        stateTag(title, policy);
      });
      if (first) title.focus();
      const runs = policy.target !== null && policy.state !== "standby";
      refill(lead, leadOf(policy), () => lead.append(leadOf(policy)));
      const about = [policy.target && `${policy.size ? "Sizes the" : "Scales"} ${policy.target}`, policy.dry_run && !policy.shadow && "dry run", `from ${policy.source === "file" ? "a file" : "a jobspec"}`, policy.id];
      refill(meta, about, () => meta.append(sentence(about.filter(Boolean).join(" · "))));
      const troubles = policy.troubles.map((each) => [each.message, each.cause]);
      const isPinAhead = policy.pin?.since > agent.time;
      const told = [policy.errors, policy.warnings, policy.pause, policy.pin, isPinAhead, noteOf(policy), troubles, policy.severity];
      refill(alerts, told, () => drawAlerts(alerts, policy, isPinAhead));
      figures.parentNode.hidden = !runs;
      checks.parentNode.hidden = !runs || !policy.checks.length;
      plan.parentNode.hidden = !policy.node_plan;
      split.hidden = !runs || policy.evaluated_at === null;
      drains.parentNode.hidden = !policy.drains.length;
      if (!runs) return;

      running = policy;
      const drawn = chartsOf(agent, policy);
      refill(charts, drawn.map((chart) => chart.title), () => {
        redraws = drawn.map((chart) => drawChart(charts, chart));
      });
      drawn.forEach((chart, index) => redraws[index](chart));
      refill(steps, policy.steps, () => drawSteps(steps, policy.steps));
      refill(drains, policy.drains, () => drawDrains(drains, policy.drains));
      refill(checks, policy.checks, () => drawChecks(checks, policy.checks, policy.size?.unit));
      refill(plan, [policy.node_plan, policy.drains], () => policy.node_plan && drawNodePlan(plan, policy.node_plan, policy.drains));
    },
    tick() {
      if (!running) return;
      const shown = figuresOf(running);
      refill(figures, shown, () => drawFigures(figures, shown));
    },
    key(event) {
      if (event.key === "Escape" && !event.target.matches("input")) location.hash = app.lastList;
    },
  };
}

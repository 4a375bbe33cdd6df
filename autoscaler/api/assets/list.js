
// All policies, worst first. The agent filters and pages them, so the page stays small.

const PAGE = 50;
const SEVERITIES = { error: "Failing", warning: "Worth a look", ok: "Fine", off: "Not running" };

// The bar is the reservation, and its darker part the peak of use.
function drawSize(cell, { reserved, advised, peak, unit }) {
  if (reserved === null) return;
  const line = html(cell, "div", "count size");
  html(line, "span", "", formatAmount(reserved, unit));
  if (advised !== null && advised !== reserved) html(line, "small", "", `→ ${formatAmount(advised, unit)}`).title = "Advised";
  if (peak === null) return;
  const gauge = Object.assign(html(cell, "div", "gauge"), { title: `Its use peaks at ${formatAmount(peak, unit)}` });
  html(gauge, "i").style.width = "100%";
  html(gauge, "i").style.width = `${Math.min(peak / (reserved || 1), 1) * 100}%`;
}

function drawCount(cell, policy) {
  if (policy.size) return drawSize(cell, policy.size);
  if (policy.desired === null) return;
  const line = html(cell, "div", "count");
  html(line, "span", "", `${policy.running} of ${policy.desired}`);
  html(line, "small", "", `${policy.min === policy.max ? "exactly " : ""}${describeRange(policy.min, policy.max)}`);
  const gauge = html(cell, "div", "gauge");
  for (const count of [policy.desired, policy.running]) {
    html(gauge, "i").style.width = `${Math.min(count / (policy.max || 1), 1) * 100}%`;
  }
}

// A pause or a pin that the state does not already tell of.
function orderOn(policy, now) {
  if (policy.pin && policy.pin.since > now) return "pin ahead";
  const order = policy.pause ? "paused" : policy.pin ? "pinned" : "";
  return order === policy.state ? "" : order;
}

// The reason of a drain begins with a node's name, which must keep its case.
function reasonOf(policy) {
  return policy.state === "draining" ? policy.reason : sentence(policy.reason);
}

function drawRow(row, policy, now) {
  while (row.cells.length < 4) row.insertCell();
  row.className = policy.severity;
  const [name, state, count, why] = row.cells;
  refill(name, [policy.name, policy.source, policy.dry_run], () => {
    html(name, "a", "", policy.name).href = `#/policy/${encodeURIComponent(policy.id)}`;
    if (policy.source === "file") html(name, "small", "", "file");
  });
  const order = orderOn(policy, now);
  refill(state, [policy.state, policy.severity, order], () => {
    stateTag(state, policy);
    if (order) tag(state, "warning", order).before(" ");
  });
  refill(count, [policy.desired, policy.running, policy.min, policy.max, policy.size], () => drawCount(count, policy));
  const said = policy.note ? sentence(policy.note) : reasonOf(policy);
  refill(why, said, () => html(why, "div", "why", said));
}

function drawNoRows(holder, page, total, filter, words) {
  if (!total && !page.agent.has_policies) return emptyState(holder, "The agent cannot read the policies", "There may be some. They appear here once it can.");
  if (!total) return emptyState(holder, "No policies yet", "Give a job's group a scaling block, or set policy.dir. It will appear here.");
  if (!words) return emptyState(holder, `No policy is under “${filter}”`, "");
  if (page.hidden) return emptyState(holder, `No policy matches under “${filter}”`, "");
  const unread = page.agent.has_policies ? "" : " The agent cannot read all the policies, so there may be one.";
  return emptyState(holder, "No policy matches", `Each word must be a part of a name, a target or a state, or the start of an ID.${unread}`);
}

function listView(holder, params) {
  document.title = "Autoscaler";
  const tools = html(holder, "div", "tools");
  html(tools, "h1", "", "Policies");
  const search = html(tools, "input");
  Object.assign(search, { type: "search", placeholder: "Search (press /)", value: params.get("q") ?? "" });
  search.setAttribute("aria-label", "Search policies");
  const agents = html(holder, "div", "agents");
  const chips = html(holder, "div", "chips");
  const listing = html(holder, "section", "listing");
  const body = table(listing, "policies", ["Policy", "State", "Running", "Why"]);
  const [nothing, leftOut] = [html(listing, "div"), html(listing, "div", "left-out")];
  const pager = html(holder, "div", "pager");
  const range = html(pager, "span");
  const [earlier, later] = ["Previous", "Next"].map((name) => html(pager, "button", "", name));
  const offset = () => Math.max(Number.parseInt(params.get("offset"), 10) || 0, 0);
  const severity = () => (Object.hasOwn(SEVERITIES, params.get("severity")) ? params.get("severity") : "");
  agents.hidden = listing.hidden = pager.hidden = true;
  app.lastList = location.hash || "#/";

  const change = (name, value) => {
    keepInAddress(params, { offset: "", [name]: value });
    app.lastList = location.hash;
    poll();
  };
  const counters = ["", ...Object.keys(SEVERITIES)].map((name) => {
    const chip = html(chips, "button", name);
    if (name) html(chip, "i", "dot");
    chip.append(SEVERITIES[name] ?? "All");
    chip.addEventListener("click", () => change("severity", name));
    return [name, chip, html(chip, "b")];
  });
  search.addEventListener("input", () => change("q", search.value));
  earlier.addEventListener("click", () => change("offset", Math.max(offset() - PAGE, 0)));
  later.addEventListener("click", () => change("offset", offset() + PAGE));

  return {
    load: () => askForList({ q: search.value, severity: severity(), offset: offset(), limit: PAGE }, params.get("agent")),
    show(answer) {
      const page = answer.content;
      drawAgentChoice(agents, answer, params.get("agent") ?? "", (id) => change("agent", id));
      if (offset() && offset() >= page.matched) return change("offset", 0);
      const total = Object.values(page.severities).reduce((sum, count) => sum + count);
      document.title = `${page.severities.error ? `(${page.severities.error}) ` : ""}Autoscaler`;
      for (const [name, chip, counter] of counters) {
        counter.textContent = formatNumber(name ? page.severities[name] : total);
        chip.setAttribute("aria-pressed", name === severity());
      }
      syncChildren(body, page.policies, (policy) => policy.id, "tr", (row, policy) => drawRow(row, policy, page.agent.time));
      listing.querySelectorAll("th")[2].textContent = page.policies.some((policy) => policy.size) ? "Count or size" : "Running";
      listing.hidden = false;
      body.parentNode.hidden = !page.matched;
      // Back from a policy, the keys go on from its row.
      if (document.activeElement === document.body) [...body.rows].find((row) => row.itemKey === app.lastPolicy)?.querySelector("a").focus();
      app.lastPolicy = "";
      const [filter, words] = [SEVERITIES[severity()], Boolean(search.value.trim())];
      refill(nothing, [!page.matched, !total, !page.hidden, page.agent.has_policies, filter, words], () => {
        if (!page.matched) drawNoRows(nothing, page, total, filter, words);
      });
      const hidden = words ? page.hidden : 0;
      refill(leftOut, [hidden, filter], () => {
        if (!hidden) return;
        leftOut.append(`The filter “${filter}” hides ${counted(hidden, "match", "matches")}.`);
        button(leftOut, "Lift the filter", () => change("severity", ""));
      });
      pager.hidden = page.matched <= PAGE;
      const numbers = [offset() + 1, offset() + page.policies.length, page.matched].map((each) => formatNumber(each));
      range.textContent = `${numbers[0]} to ${numbers[1]} of ${numbers[2]}`;
      earlier.disabled = !offset();
      later.disabled = page.next_offset === null;
    },
    key(event) {
      if (event.target.matches("select")) return;
      const typing = event.target === search;
      const stops = [search, ...body.querySelectorAll("a")];
      const way = { ArrowDown: 1, ArrowUp: -1, ...(typing ? { Enter: 1 } : { j: 1, k: -1 }) }[event.key];
      const at = stops.indexOf(event.target);
      if (event.key === "/" && !typing) search.select();
      else if (way) stops[at < 0 ? 1 : at + way]?.focus();
      else return;
      event.preventDefault();
    },
  };
}

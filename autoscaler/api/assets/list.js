
// All policies, worst first. The agent filters and pages them, so the page stays small.

const PAGE = 50;
const SEVERITIES = { error: "Failing", warning: "Worth a look", ok: "Fine", off: "Not running" };

function drawCount(cell, policy) {
  if (policy.desired === null) return;
  const line = html(cell, "div", "count");
  html(line, "span", "", `${policy.running} of ${policy.desired}`);
  html(line, "small", "", `${policy.min} to ${policy.max}`);
  const gauge = html(cell, "div", "gauge");
  for (const count of [policy.desired, policy.running]) {
    html(gauge, "i").style.width = `${Math.min(count / (policy.max || 1), 1) * 100}%`;
  }
}

function drawRow(row, policy) {
  row.className = policy.severity;
  const [name, state, count, why] = row.cells;
  refill(name, [policy.name, policy.source, policy.dry_run], () => {
    html(name, "a", "", policy.name).href = `#/policy/${encodeURIComponent(policy.id)}`;
    if (policy.source === "file") html(name, "small", "", "file");
  });
  refill(state, [policy.state, policy.severity], () => stateTag(state, policy));
  refill(count, [policy.desired, policy.running, policy.min, policy.max], () => drawCount(count, policy));
  refill(why, policy.note || policy.reason, () => html(why, "div", "why", sentence(policy.note || policy.reason)));
}

function listView(holder, params) {
  document.title = "Autoscaler";
  const tools = html(holder, "div", "tools");
  html(tools, "h1", "", "Policies");
  const search = html(tools, "input");
  Object.assign(search, { type: "search", placeholder: "Search (press /)", value: params.get("q") ?? "" });
  search.setAttribute("aria-label", "Search policies");
  const chips = html(holder, "div", "chips");
  const card = html(holder, "section", "listing");
  const body = table(card, "policies", ["Policy", "State", "Running", "Why"]);
  const nothing = html(card, "div");
  const pager = html(holder, "div", "pager");
  const range = html(pager, "span");
  const [earlier, later] = ["Previous", "Next"].map((name) => html(pager, "button", "", name));
  const offset = () => Math.max(Number.parseInt(params.get("offset"), 10) || 0, 0);
  const severity = () => (Object.hasOwn(SEVERITIES, params.get("severity")) ? params.get("severity") : "");
  const rows = new Map();
  card.hidden = pager.hidden = true;
  app.lastList = location.hash || "#/";

  const change = (name, value) => {
    params.delete("offset");
    if (value) params.set(name, value);
    else params.delete(name);
    history.replaceState(null, "", (app.lastList = `#/${params.size ? "?" : ""}${params}`));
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

  const showRows = (policies) => {
    const focused = document.activeElement;
    const wanted = new Set(policies.map((policy) => policy.id));
    for (const [id, row] of rows) if (!wanted.has(id)) rows.delete(id) && row.remove();
    policies.forEach((policy, index) => {
      if (!rows.has(policy.id)) {
        rows.set(policy.id, html(body, "tr"));
        for (let cell = 0; cell < 4; cell++) html(rows.get(policy.id), "td");
      }
      const row = rows.get(policy.id);
      drawRow(row, policy);
      if (body.rows[index] !== row) body.insertBefore(row, body.rows[index]);
    });
    // Moving a row takes the focus from it.
    if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  };

  return {
    url: () => `v1/policies?${new URLSearchParams({ q: search.value, severity: severity(), offset: offset(), limit: PAGE })}`,
    show(page) {
      if (offset() && offset() >= page.matched) return change("offset", 0);
      const total = Object.values(page.severities).reduce((sum, count) => sum + count);
      document.title = `${page.severities.error ? `(${page.severities.error}) ` : ""}Autoscaler`;
      for (const [name, chip, counter] of counters) {
        counter.textContent = formatNumber(name ? page.severities[name] : total);
        chip.setAttribute("aria-pressed", name === severity());
      }
      showRows(page.policies);
      card.hidden = false;
      body.parentNode.hidden = !page.matched;
      // Back from a policy, the keys go on from its row.
      if (document.activeElement === document.body) rows.get(app.lastPolicy)?.querySelector("a").focus();
      app.lastPolicy = "";
      refill(nothing, [!page.matched, !total], () => {
        if (!total) emptyState(nothing, "No policies yet", "Give a job's group a scaling block, or set policy.dir. It will appear here.");
        else if (!page.matched) emptyState(nothing, "No policy matches", "Search by a part of a name or a target, or by the start of an ID.");
      });
      pager.hidden = page.matched <= PAGE;
      const numbers = [offset() + 1, offset() + page.policies.length, page.matched].map((each) => formatNumber(each));
      range.textContent = `${numbers[0]} to ${numbers[1]} of ${numbers[2]}`;
      earlier.disabled = !offset();
      later.disabled = page.next_offset === null;
    },
    missing: () => showAgent(null, "It has no status routes."),
    key(event) {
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

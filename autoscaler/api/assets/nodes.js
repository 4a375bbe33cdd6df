
// A node group's part of its policy's page: the drains under way, and the plan behind them.

const NAMES_IN_A_ROW = 20;

function drawDrains(holder, drains) {
  const hasReasons = drains.some((drain) => drain.reason);
  const body = table(holder, "facts", ["Node", "Stage", ...(hasReasons ? ["Why this one"] : []), "Waits for"]);
  for (const drain of drains) {
    const row = html(body, "tr");
    const name = html(row, "td");
    html(name, "b", "", drain.node);
    if (drain.instance !== drain.node) html(name, "small", "below", `on ${drain.instance}`);
    tag(html(row, "td"), "running", drain.stage);
    if (hasReasons) labelledCell(row, "Why this one", sentence(drain.reason), "wraps");
    const until = drain.deadline === null ? "with no deadline" : `until ${formatMoment(drain.deadline)} at the latest`;
    const waits = drain.stage === "draining" ? `${drain.waiting_for || "Its work"}, ${until}` : drain.waiting_for;
    labelledCell(row, "Waits for", sentence(waits));
  }
}

function drawJobs(holder, { needed, jobs }) {
  if (needed !== null) html(holder, "h3", "", `The work needs ${counted(needed, "node")}`);
  if (!jobs.length) return;
  const body = table(holder, "facts", ["Job", "Running", "Blocked", "Fills, in nodes", ""]);
  for (const job of jobs) {
    const row = html(body, "tr");
    html(html(row, "td", "name"), "b", "", job.job);
    labelledCell(row, "Running", formatNumber(job.running));
    labelledCell(row, "Blocked", formatNumber(job.blocked));
    labelledCell(row, "Fills, in nodes", formatNumber(Number(job.nodes.toFixed(2))));
    html(row, "td", "", job.left_out && `Its blocked work is left out, as ${job.left_out}`);
  }
}

function drawNodePlan(holder, plan, drains) {
  drawJobs(holder, plan);
  // The plan may be older than a drain, and must not say that a node which is leaving stays.
  const nodes = plan.nodes.filter((node) => node.goes || !drains.some((drain) => drain.node_id === node.node_id));
  if (!nodes.length) return;
  html(holder, "h3", "", "Which nodes go in a scale-in");
  const body = table(holder, "facts", ["Nodes", "Choice", "Why"]);
  // A large group has hundreds that stay for one reason.
  for (const alike of Map.groupBy(nodes, (node) => `${node.goes} ${node.reason}`).values()) {
    const row = html(body, "tr");
    const names = alike.slice(0, NAMES_IN_A_ROW).map((node) => node.node).join(", ");
    const rest = alike.length - NAMES_IN_A_ROW;
    html(html(row, "td", "wraps"), "b", "", rest > 0 ? `${names} and ${formatNumber(rest)} more` : names);
    tag(html(row, "td"), alike[0].goes ? "running" : "off", alike[0].goes ? "would go" : "stays");
    html(row, "td", "", sentence(alike[0].reason));
  }
}

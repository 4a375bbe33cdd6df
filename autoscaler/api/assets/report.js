
// What each policy has cost and suffered in a period, worst first.

const REPORT_LIMITS = [100, 1000];
const spanOrNothing = (seconds) => (seconds >= 1 ? roughSpan(Math.round(seconds)) : "");
const countOrNothing = (count) => (count ? formatNumber(count) : "");
const formatHours = (hours) => hours.toLocaleString("en", hours < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 1 });

function savingOf(usage) {
  // From the seconds, since the hours are rounded, and a young policy's to almost nothing.
  const fixed = usage.peak * usage.seconds;
  return fixed ? `${Math.round(100 * Math.max(1 - usage.instance_seconds / fixed, 0))}%` : "";
}

const TROUBLE_COLUMNS = [
  ["Short at max", (usage) => spanOrNothing(usage.short_seconds), "warning"],
  ["Blocked", (usage) => spanOrNothing(usage.blocked_seconds), "warning"],
  ["Failing", (usage) => spanOrNothing(usage.failing_seconds), "error"],
];
// A heading, a cell's text, and its tone if it has any text.
const COLUMNS = [
  ["Count", (usage) => (usage.peak === null ? "" : describeRange(usage.low, usage.peak))],
  ["Instance-hours", (usage) => formatHours(usage.instance_hours)],
  ["Fixed at peak", (usage) => formatHours(usage.fixed_instance_hours)],
  ["Saved", savingOf],
  ...TROUBLE_COLUMNS,
  ["Actions", (usage) => countOrNothing(usage.actions)],
  ["Reversals", (usage) => countOrNothing(usage.reversals), "warning"],
];
const SIZE_COLUMNS = [
  ["Reserved", ({ low, peak, unit }) => (peak === null ? "" : `${low === peak ? "" : `${formatNumber(low)} to `}${formatAmount(peak, unit)}`)],
  ["Mean", (size) => (size.seconds ? formatAmount(size.instance_seconds / size.seconds, size.unit) : "")],
  ...TROUBLE_COLUMNS,
  ["Resizes", (size) => countOrNothing(size.actions - size.reversals)],
  ["Undone", (size) => countOrNothing(size.reversals), "warning"],
];
const SHADOW_COLUMNS = [
  ["Agreed", (usage) => countOrNothing(usage.agreed)],
  ["Differed", (usage) => countOrNothing(usage.differed), "warning"],
  ["Missed", (usage) => countOrNothing(usage.missed), "warning"],
];
const REPORT_KEY =
  "Fixed at peak is what a count held at the policy's peak would have used in the time that it was watched. " +
  "Short at max is time when a check wanted more than max. A reversal is an action against the direction " +
  "of one in the 30 minutes before.";

const savedMoney = ({ cost, fixed_cost }) => (cost === null ? "" : formatMoney(Math.max(fixed_cost - cost, 0)));
const COST_COLUMNS = [
  ["Machine-hours", (group) => formatHours(group.machine_hours)],
  ["Peak", (group) => formatNumber(group.peak)],
  ["Mean price", (group) => moneyOrNothing(group.price)],
  ["Cost", (group) => moneyOrUnpriced(group.cost)],
  ["Fixed at peak", (group) => moneyOrNothing(group.fixed_cost)],
  ["Saved", savedMoney],
  ["Unpriced for", (group) => spanOrNothing(group.unpriced_seconds), "warning"],
];
const COST_KEY = "Cost counts launched machines, for the time that an agent watched them. An unfilled order costs nothing.";

function drawCosts(holder, costs, period) {
  const inside = card(holder, "What the node groups cost", "costs");
  drawFigures(inside, [
    ["Total", moneyOrUnpriced(costs.cost), costs.cost !== null && costs.unpriced > 0 && `without the unpriced time of ${counted(costs.unpriced, "group")}`],
    ...(costs.cost === null ? [] : [["Fixed at peak", formatMoney(costs.fixed_cost)], ["Saved", savedMoney(costs)]]),
  ]);
  const body = table(inside, "usage", ["Node group", ...COST_COLUMNS.map(([label]) => label)]);
  for (const group of costs.groups) {
    const row = html(body, "tr");
    html(html(row, "td"), "a", "", group.name).href = `#/policy/${encodeURIComponent(group.id)}?${period}`;
    for (const [label, textOf, tone] of COST_COLUMNS) labelledCell(row, label, textOf(group), tone);
  }
  html(inside, "p", "meta", COST_KEY);
}

function drawUsage(row, usage, columns, period) {
  const cells = columns.map(([, textOf]) => textOf(usage));
  refill(row, [usage.name, roughSpan(usage.seconds), cells, `${period}`], () => {
    const name = html(row, "td");
    html(name, "a", "", usage.name).href = `#/policy/${encodeURIComponent(usage.id)}?${period}`;
    html(name, "small", "below", usage.seconds ? `watched for ${roughSpan(usage.seconds)}` : `its ${usage.unit ? "size" : "count"} was never known`);
    columns.forEach(([label, , tone], index) => labelledCell(row, label, cells[index], tone));
  });
}

function reportView(holder, params) {
  document.title = "Report · Autoscaler";
  html(holder, "h1", "", "Report");
  let limit = REPORT_LIMITS[0];
  const reload = (newLimit) => {
    [limit, page.ariaBusy] = [newLimit, true];
    poll();
  };
  const period = periodChoice(holder, params, "7d", () => reload(REPORT_LIMITS[0]));
  const page = html(holder, "div");
  const [span, verdict, gaps] = [html(page, "p", "meta"), html(page, "div"), html(page, "div")];
  const costs = html(page, "div");
  const listing = card(page, "", "listing");
  const legend = html(page, "p", "meta", REPORT_KEY);
  const sizing = card(page, "What tasks reserved", "costs sizes");
  const sizeRows = table(sizing, "usage", ["Policy", ...SIZE_COLUMNS.map(([label]) => label)]);
  const pager = html(page, "div", "pager");
  let body;
  page.hidden = true;

  return {
    every: PAST_EVERY,
    load: () => ask("v1/report", { ...period.query(), limit }, DEADLINE_FOR_THE_PAST),
    show({ content: report }) {
      const { policies, matched, sizes } = report;
      [listing.parentNode.hidden, sizing.parentNode.hidden] = [!matched && sizes.length > 0, !sizes.length];
      const columns = report.verdict ? [...COLUMNS, ...SHADOW_COLUMNS] : COLUMNS;
      [page.hidden, page.ariaBusy, legend.hidden] = [false, false, !matched];
      span.textContent = `${describePeriod(report)}, worst first`;
      refill(verdict, report.verdict, () => report.verdict && banner(verdict, "wanted", "Shadow:", `${report.verdict}.`));
      drawGaps(gaps, report.gaps);
      refill(listing, [columns.length, !matched, !matched && report.gaps.length], () => {
        body = matched ? table(listing, "usage", ["Policy", ...columns.map(([label]) => label)]) : null;
        if (!matched && report.gaps.length) emptyState(listing, "Nothing was found for this period", "A log that could not be read may have more.");
        else if (!matched) emptyState(listing, "Nothing is recorded in this period", "A policy appears here once an agent has evaluated it.");
      });
      const address = period.address();
      refill(costs, [report.costs, `${address}`], () => report.costs && drawCosts(costs, report.costs, address));
      if (body) syncChildren(body, policies, (usage) => usage.id, "tr", (row, usage) => drawUsage(row, usage, columns, address));
      syncChildren(sizeRows, sizes, (size) => size.id, "tr", (row, size) => drawUsage(row, size, SIZE_COLUMNS, address));
      const [listed, all] = [policies.length + sizes.length, matched + report.sizes_matched];
      refill(pager, [listed, all], () => {
        if (listed >= all) return;
        const higher = REPORT_LIMITS.find((each) => each > limit);
        pager.append(`The worst ${formatNumber(listed)} of ${formatNumber(all)}.${higher ? "" : " The command “autoscaler report” shows the rest."}`);
        if (higher) button(pager, "Show more", () => reload(higher));
      });
    },
  };
}


// The parts that every view of the dashboard is built from. Text is only ever set as text.

const byId = (id) => document.getElementById(id);

// Builds a part again only if what it shows has changed, which keeps selections and the focus.
function refill(holder, shown, fill) {
  const signature = JSON.stringify(shown);
  if (holder.signature === signature) return;
  holder.signature = signature;
  holder.replaceChildren();
  fill(holder);
}

// Keeps one child for each item, in their order. A child that stays keeps its focus, and stays open.
function syncChildren(holder, items, keyOf, tagName, draw) {
  const focused = document.activeElement;
  const keys = new Set(items.map(keyOf));
  for (const child of [...holder.children]) if (!keys.has(child.itemKey)) child.remove();
  const kept = new Map([...holder.children].map((child) => [child.itemKey, child]));
  let next = holder.firstElementChild;
  for (const item of items) {
    const itemKey = keyOf(item);
    if (!keys.delete(itemKey)) continue;
    const child = kept.get(itemKey) ?? Object.assign(document.createElement(tagName), { itemKey });
    if (child === next) next = next.nextElementSibling;
    else holder.insertBefore(child, next);
    draw(child, item);
  }
  // Moving a child takes the focus from it.
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function tag(parent, tone, text) {
  return html(parent, "span", `tag ${tone}`, text);
}

function stateTag(parent, policy) {
  const inMotion = policy.severity === "ok" && policy.state !== "steady";
  return tag(parent, inMotion ? "running" : policy.severity, policy.state);
}

function button(parent, text, act) {
  const node = Object.assign(html(parent, "button", "", text), { type: "button" });
  node.addEventListener("click", act);
  return node;
}

function banner(parent, tone, title, text) {
  const line = html(parent, "p", `banner ${tone}`);
  if (title) html(line, "b", "", title);
  line.append(` ${text}`);
  return line;
}

function emptyState(parent, title, text) {
  const box = html(parent, "div", "empty");
  html(box, "h2", "", title);
  html(box, "p", "", text);
  return box;
}

// Returns the card's inside.
function card(parent, heading, className = "") {
  const section = html(parent, "section", className);
  if (heading) html(section, "h2", "", heading);
  return html(section, "div");
}

function table(parent, className, headings) {
  const node = html(parent, "table", className);
  const row = html(html(node, "thead"), "tr");
  for (const heading of headings) html(row, "th", "", heading).scope = "col";
  return html(node, "tbody");
}

// A phone shows no headings, so a cell that would be a riddle without its own carries it.
function labelledCell(row, label, text, className = "") {
  const cell = html(row, "td", className, text);
  cell.dataset.label = label;
  return cell;
}

function drawSteps(holder, steps) {
  const list = html(holder, "ol", "steps");
  for (const step of steps) {
    const item = html(list, "li", step.stage === "result" ? "result" : "");
    html(item, "small", "", step.stage).after(sentence(step.text));
  }
}

function drawGaps(holder, gaps) {
  refill(holder, gaps, () => gaps.forEach((gap) => banner(holder, "off", "May be incomplete:", gap)));
}

// A text may begin with a name such as i-0abc, which must keep its case.
function sentence(text) {
  return /^([a-z']+|scale-in|scale-out)([ ,:;]|$)/.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
}

function counted(number, one, many = `${one}s`) {
  return `${formatNumber(number)} ${number === 1 ? one : many}`;
}

// Prices may be written in any one currency, so there is no symbol.
function formatMoney(amount) {
  return amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: amount < 1 ? 4 : 2 });
}

const moneyOrNothing = (amount) => (amount === null ? "" : formatMoney(amount));
const moneyOrUnpriced = (amount) => (amount === null ? "unpriced" : formatMoney(amount));

// Each figure is a label, a value and perhaps a note.
function drawFigures(holder, figures) {
  const list = html(holder, "dl", "figures");
  for (const [label, value, note] of figures) {
    const item = html(list, "div");
    html(item, "dt", "", label);
    const shown = html(item, "dd", "", value);
    if (note) html(shown, "small", "", note);
  }
}

function describeRange(least, most) {
  return least === most ? `${least}` : `${least} to ${most}`;
}

// A count, or with a unit, a task's size.
function formatAmount(number, unit) {
  if (number === null) return "–";
  return unit ? `${Math.round(number).toLocaleString("en")} ${unit}` : `${number}`;
}

// In its two largest units, such as hours and minutes.
function roughSpan(seconds) {
  const unit = seconds >= DAY ? 3600 : seconds >= 3600 ? 60 : 1;
  return formatTime(Math.floor(Math.ceil(seconds) / unit) * unit);
}

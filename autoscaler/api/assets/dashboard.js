
// The dashboard's frame: the address, polling, the token and the theme.
// A view is an object with `url()`, `show(content)` and, for a 404, `missing()`.

const POLL_EVERY = 2000;
const POLL_DEADLINE = 15000;
const THEMES = { "light dark": "Theme: auto", light: "Theme: light", dark: "Theme: dark" };
const ROLES = {
  shadow: ["wanted", "This agent is a shadow.", "It evaluates every policy and changes nothing."],
  standby: ["off", "This agent is a standby.", "The leader has the decisions."],
};
const byId = (id) => document.getElementById(id);
const app = { view: null, round: 0, timer: 0, token: "", lastList: "#/", lastPolicy: "" };

// A browser may be set to refuse storage.
function remembered(kind, key, value) {
  try {
    if (value !== undefined) window[kind].setItem(key, value);
    return window[kind].getItem(key);
  } catch {
    return null;
  }
}

// Builds a part again only if what it shows has changed, which keeps selections and the focus.
function refill(holder, shown, fill) {
  const signature = JSON.stringify(shown);
  if (holder.signature === signature) return;
  holder.signature = signature;
  holder.replaceChildren();
  fill(holder);
}

function tag(parent, tone, text) {
  return html(parent, "span", `tag ${tone}`, text);
}

function stateTag(parent, policy) {
  const inMotion = policy.severity === "ok" && policy.state !== "steady";
  return tag(parent, inMotion ? "running" : policy.severity, policy.state);
}

function banner(parent, tone, title, text) {
  const line = html(parent, "p", `banner ${tone}`);
  html(line, "b", "", title);
  line.append(` ${text}`);
}

function emptyState(parent, title, text) {
  const box = html(parent, "div", "empty");
  html(box, "h2", "", title);
  html(box, "p", "", text);
  return box;
}

function table(parent, className, headings) {
  const node = html(parent, "table", className);
  const row = html(html(node, "thead"), "tr");
  for (const heading of headings) html(row, "th", "", heading).scope = "col";
  return html(node, "tbody");
}

function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function showAgent(agent, failure = "") {
  document.body.classList.toggle("stale", Boolean(failure));
  Object.assign(byId("link"), failure ? { className: "error" } : { className: "ok" });
  refill(byId("link"), !failure, (holder) => holder.append(failure ? "Not connected" : "Live"));
  const role = agent && agent.role !== "single" ? agent.role : "";
  refill(byId("role"), role, (holder) => role && tag(holder, ROLES[role]?.[0] ?? "ok", role));
  refill(byId("notes"), [role, agent?.problems, failure], (holder) => {
    if (failure) return banner(holder, "error", "The agent does not answer.", `${failure} Trying again.`);
    if (ROLES[role]) banner(holder, ...ROLES[role]);
    for (const problem of agent.problems) banner(holder, "error", "Agent:", problem);
  });
}

function askForToken() {
  app.view = null;
  document.body.classList.remove("stale");
  for (const id of ["link", "notes", "role"]) refill(byId(id), null, () => {});
  byId("view").replaceChildren();
  const why = app.token ? "That token was refused." : "It is http.api_token in the agent's config.";
  const box = emptyState(html(byId("view"), "section"), "This agent needs its token", why);
  const form = html(box, "form");
  const input = Object.assign(html(form, "input"), { type: "password", required: true, pattern: " *[!-~]+ *" });
  input.setAttribute("aria-label", "Token");
  html(form, "button", "", "Sign in");
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    remembered("sessionStorage", "token", (app.token = input.value.trim()));
    route();
  });
  input.focus();
}

async function poll() {
  clearTimeout(app.timer);
  const [round, view] = [++app.round, app.view];
  if (!view) return;
  let reply;
  let content;
  try {
    const headers = app.token ? { Authorization: `Bearer ${app.token}` } : {};
    // Relative, so that a proxy may serve all of it under a prefix.
    const base = location.pathname.replace(/ui\/?$/, "");
    reply = await fetch(base + view.url(), { headers, signal: AbortSignal.timeout(POLL_DEADLINE) });
    content = await reply.json();
  } catch {
    content = null;
  }
  if (round !== app.round) return;
  if (reply?.status === 401) return askForToken();
  app.timer = setTimeout(() => document.hidden || poll(), POLL_EVERY);
  if (content && reply.status === 404) {
    view.missing();
  } else if (content && reply.ok) {
    showAgent(content.agent);
    view.show(content);
  } else {
    showAgent(null, content?.error ? `${sentence(content.error)}.` : "What is shown may be out of date.");
  }
}

function route() {
  const [path, query] = location.hash.slice(1).split("?");
  const id = path.startsWith("/policy/") ? path.slice("/policy/".length) : "";
  const holder = byId("view");
  holder.replaceChildren();
  app.view = id ? policyView(holder, id) : listView(holder, new URLSearchParams(query));
  poll();
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  byId("theme").textContent = THEMES[theme];
  remembered("localStorage", "theme", theme);
}

function start() {
  const names = Object.keys(THEMES);
  const saved = remembered("localStorage", "theme");
  setTheme(names.includes(saved) ? saved : names[0]);
  byId("theme").addEventListener("click", () => {
    setTheme(names[(names.indexOf(document.documentElement.style.colorScheme) + 1) % names.length]);
  });
  app.token = remembered("sessionStorage", "token") ?? "";
  window.addEventListener("hashchange", route);
  document.addEventListener("visibilitychange", () => document.hidden || poll());
  document.addEventListener("keydown", (event) => {
    if (!(event.ctrlKey || event.metaKey || event.altKey)) app.view?.key(event);
  });
  route();
}

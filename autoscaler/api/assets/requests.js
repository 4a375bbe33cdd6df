
// Requests to the agent that serves the page, and the token that they carry.

const DEADLINE = 15;
// The routes about the past wait for a file, for the other agents and for Nomad.
const DEADLINE_FOR_THE_PAST = 45;
const session = { token: "" };

// A browser may be set to refuse storage.
function remembered(kind, key, value) {
  try {
    if (value !== undefined) window[kind].setItem(key, value);
    return window[kind].getItem(key);
  } catch {
    return null;
  }
}

// Never throws. With no answer, the status is 0. `known` says that an agent has answered for itself,
// as it does with a 404 too, and `found` that it had what was asked for.
async function ask(path, params = {}, deadline = DEADLINE) {
  const headers = session.token ? { Authorization: `Bearer ${session.token}` } : {};
  // Relative, so that a proxy may serve all of it under a prefix.
  const url = `${location.pathname.replace(/ui\/?$/, "")}${path}?${new URLSearchParams(params)}`;
  let reply;
  let content;
  try {
    reply = await fetch(url, { headers, signal: AbortSignal.timeout(deadline * 1000) });
    content = await reply.json();
  } catch {
    content = null;
  }
  const status = reply?.status ?? 0;
  const known = Boolean(content?.agent);
  const error = content?.error ?? (status ? `the reply, of status ${status}, is not the agent's` : "");
  // A cache, or the demo, says how old the answer already was.
  const [before, since] = [Number(reply?.headers.get("Age")) || 0, stopwatch()];
  return { status, content, known, found: known && reply.ok, error, age: () => before + since() };
}

function drawTokenPrompt(holder, then) {
  const why = session.token ? "That token was refused." : "It is http.api_token in the agent's config.";
  const box = emptyState(html(holder, "section"), "This agent needs its token", why);
  const form = html(box, "form");
  const input = Object.assign(html(form, "input"), { type: "password", required: true, pattern: " *[!-~]+ *" });
  input.setAttribute("aria-label", "Token");
  html(form, "button", "", "Sign in");
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    remembered("sessionStorage", "token", (session.token = input.value.trim()));
    then();
  });
  input.focus();
}

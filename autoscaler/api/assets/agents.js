
// Which agent's data a view shows, and the banners that say so.
// A relayed answer also has `via`, the agent that serves the page, and `peer`, the one it is from.
// If the other could not be asked, the answer is this agent's own, and `unreached` says why.

const ROSTER_EVERY = 10;
const ROLE_TONES = { shadow: "wanted", standby: "off" };
const roster = { others: [], gaps: [], age: null, listing: null, lastRunner: "" };

function listOthers() {
  if (!roster.age || roster.age() > ROSTER_EVERY) {
    roster.age = stopwatch();
    const listing = ask("v1/agents").then(({ found, content }) => {
      if (found) Object.assign(roster, { others: content.others, gaps: content.gaps });
    });
    // Only the first is waited for, or a slow Nomad would hold up the page every time.
    roster.listing ??= listing;
  }
  return roster.listing;
}

async function askPeer(own, peer, path, params = {}) {
  const theirs = await ask(path, { ...params, agent: peer.id });
  if (theirs.known) return { ...theirs, via: own.content.agent, peer };
  return { unreached: theirs.error || "it did not answer in time" };
}

async function relay(own, peer, path, params = {}) {
  const theirs = await askPeer(own, peer, path, params);
  // It is asked again, since `own` has aged during the wait.
  return theirs.known ? theirs : { ...(await ask(path, params)), ...theirs };
}

// `chosen` is the ID of the agent that the user has picked, with shards.
async function askForList(params, chosen) {
  const own = await ask("v1/policies", params);
  if (!own.known) return own;
  const { leader, shards } = own.content.agent;
  if (shards > 1) await listOthers();
  const peer = shards > 1 ? chosen && (roster.others.find((each) => each.id === chosen) ?? { id: chosen }) : leader;
  return peer ? relay(own, peer, "v1/policies", params) : own;
}

async function askForPolicy(id) {
  const path = `v1/policies/${encodeURIComponent(id)}`;
  const runsIt = (answer) => answer.found && answer.content.policy.state !== "standby";
  const own = await ask(path);
  if (!own.known) return own;
  const { leader, shards } = own.content.agent;
  if (!(shards > 1)) return leader ? relay(own, leader, path) : own;
  if (runsIt(own)) return own;
  await listOthers();
  const failures = new Set(roster.gaps);
  const tryPeer = async (peer) => {
    const answer = await askPeer(own, peer, path);
    if (answer.unreached) failures.add(answer.unreached);
    return runsIt(answer) ? answer : Promise.reject();
  };
  // A shard seldom moves, so the rest are asked only if the last one no longer runs it.
  for (const isLast of [true, false]) {
    const peers = roster.others.filter((peer) => (peer.id === roster.lastRunner) === isLast);
    const answer = await Promise.any(peers.map(tryPeer)).catch(() => null);
    if (!answer) continue;
    roster.lastRunner = answer.peer.id;
    return answer;
  }
  return { ...(await ask(path)), unreached: [...failures].sort().join("; ") || (own.found ? "none of them says that it runs this policy" : "") };
}

function nameOf(peer) {
  return peer.name || "an agent that gives no name";
}

// The address is someone else's text, and a link of another scheme could run a script.
function drawPeer(line, peer) {
  html(line, "strong", "", nameOf(peer));
  if (!peer.address) return;
  line.append(" at ");
  if (!/^https?:\/\//i.test(peer.address)) return line.append(peer.address);
  Object.assign(html(line, "a", "", peer.address), { href: `${peer.address.replace(/\/$/, "")}/ui`, rel: "noreferrer" });
}

function drawRole(holder, agent, { peer, unreached }) {
  if (agent.role === "shadow") banner(holder, "wanted", "This agent is a shadow.", "It evaluates every policy and changes nothing.");
  if (agent.leader) {
    const line = banner(holder, "off", "This agent is a standby.", "The leader is ");
    drawPeer(line, agent.leader);
    line.append(peer ? ". What follows is the leader's data, which this agent relays." : ".");
  } else if (peer) {
    const line = banner(holder, "off", "This is another agent's data.", "It is relayed from ");
    drawPeer(line, peer);
    line.append(".");
  } else if (agent.role === "standby") {
    banner(holder, "warning", "This agent is a standby.", `${sentence(agent.standby_reason ?? "it does not know whether anyone is scaling")}.`);
  }
  if (!unreached) return;
  const title = agent.leader ? "The leader's data cannot be shown:" : "Another agent's data cannot be shown:";
  banner(holder, "warning", title, `${unreached}. What follows is only what this agent knows.`);
}

function showAgent(answer) {
  const { content, via, peer, unreached } = answer;
  const agent = via ?? content.agent;
  const role = agent.role === "single" ? "" : agent.role;
  const theirs = via ? content.agent.problems : [];
  refill(byId("role"), role, (holder) => role && tag(holder, ROLE_TONES[role] ?? "ok", role));
  refill(byId("notes"), [role, agent.problems, agent.leader, agent.standby_reason, peer, unreached, theirs], (holder) => {
    drawRole(holder, agent, answer);
    for (const problem of agent.problems) banner(holder, "error", via ? "This agent:" : "Agent:", problem);
    for (const problem of theirs) banner(holder, "error", `${nameOf(peer)}:`, problem);
  });
}

function drawAgentChoice(holder, answer, chosen, choose) {
  const agent = answer.via ?? answer.content.agent;
  const shown = answer.peer ? chosen : "";
  holder.hidden = !(agent.shards > 1);
  refill(holder, [agent.name, agent.shards, roster.others, roster.gaps, chosen, shown], () => {
    if (holder.hidden) return;
    const label = html(holder, "label", "", "Agent ");
    const select = html(label, "select");
    select.add(new Option(`This one: ${agent.name}`, ""));
    for (const peer of roster.others) select.add(new Option([nameOf(peer), peer.address].filter(Boolean).join(" at "), peer.id));
    // So that choosing this one is a change, which takes the lost agent out of the address.
    if (chosen && !roster.others.some((peer) => peer.id === chosen)) select.add(new Option("One that has gone", chosen));
    select.value = chosen;
    select.addEventListener("change", () => choose(select.value));
    html(holder, "span", "quiet", `The agents share ${agent.shards} shards. A policy is “standby” on all but the one that runs it.`);
    for (const gap of roster.gaps) banner(holder, "warning", "There may be more agents:", gap);
  });
}

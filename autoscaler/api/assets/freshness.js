
// How old the data on the page is. The browser's clock only ever measures a span, and is never
// compared with the agent's, since the two may disagree.

const LIVE_FOR = 4;
const freshness = { agentTime: null, age: null, silence: null, failed: false };

// Returns the seconds since now. One of these clocks stops in sleep, and the other can be set back.
function stopwatch() {
  const [wall, steady] = [Date.now(), performance.now()];
  return () => Math.max(Date.now() - wall, performance.now() - steady) / 1000;
}

function noteAnswer(answer) {
  const { time } = answer.content.agent;
  freshness.silence = stopwatch();
  // An agent whose clock stands still has nothing newer to say, however promptly it says it.
  if (time !== freshness.agentTime) Object.assign(freshness, { agentTime: time, age: answer.age });
}

function agoInWords(seconds) {
  return seconds < 1 ? "just now" : `${roughSpan(Math.floor(seconds))} ago`;
}

// `time` is on the agent's clock.
function ago(time) {
  return agoInWords(freshness.agentTime + freshness.age() - time);
}

// `every` is how often the view asks.
function showFreshness(every) {
  const age = freshness.age?.() ?? null;
  const limit = every - POLL_EVERY + LIVE_FOR;
  const overdue = age > limit;
  const updated = age === null ? "" : `updated ${agoInWords(age)}`;
  let [tone, text] = [overdue ? "warning" : "off", sentence(updated) || "Connecting"];
  if (freshness.failed) [tone, text] = ["error", "Not connected"];
  else if (age !== null && !overdue && every === POLL_EVERY) [tone, text] = ["ok", "Live"];
  // The demo still answers after its end, and is meant to be looked at then.
  document.body.classList.toggle("stale", (overdue && freshness.silence() > limit) || freshness.failed);
  byId("link").className = tone;
  refill(byId("link"), text, (holder) => holder.append(text));
  const stamp = byId("age");
  if (stamp) refill(stamp, updated, () => stamp.append(updated && ` What is shown was ${updated}.`));
}

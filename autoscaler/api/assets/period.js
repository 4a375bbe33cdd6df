
// The choice of a period: a length that ends now, or that is centred on a typed moment.
// The address keeps it, as `period` and `at`.

const HOUR = 3600;
const PERIODS = { "1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY };
const PAST_EVERY = 30;

// Unix seconds, or null. It reads a time as the dashboard and the agent write one.
function parseMoment(text) {
  const match = /^(\d{4}-\d\d-\d\d)(?:[ T]+(\d?\d:\d\d)(:\d\d)?)? *(?:UTC|Z)?$/i.exec(text.trim());
  if (!match) return null;
  const iso = `${match[1]}T${(match[2] ?? "12:00").padStart(5, "0")}${match[3] ?? ":00"}.000Z`;
  // A browser takes the 31st of February for a day in March.
  return Date.parse(iso) >= 0 && new Date(iso).toISOString() === iso ? Date.parse(iso) / 1000 : null;
}

function describePeriod({ since, until }) {
  return `${formatMoment(since, false)} to ${formatMoment(until, false)}`;
}

function periodChoice(parent, params, usual, changed) {
  const form = html(parent, "form", "chips period");
  const length = () => (Object.hasOwn(PERIODS, params.get("period")) ? params.get("period") : usual);
  const moment = () => parseMoment(params.get("at") ?? "");
  const choose = (changes) => {
    keepInAddress(params, changes);
    draw();
    changed();
  };
  const lengths = Object.keys(PERIODS).map((name) => button(form, name, () => choose({ period: name })));
  const around = html(form, "span", "around");
  html(around, "span", "quiet", "Around");
  const input = Object.assign(html(around, "input"), { placeholder: "YYYY-MM-DD HH:MM UTC", value: params.get("at") ?? "" });
  input.setAttribute("aria-label", "Around this moment, in UTC");
  html(around, "button", "", "Go").type = "submit";
  const now = button(around, "Now", () => choose({ at: (input.value = "") }));
  const complaint = html(form, "span", "complaint");
  complaint.setAttribute("role", "alert");
  const complain = (text) => {
    const isWrong = text.trim() && parseMoment(text) === null;
    complaint.textContent = isWrong ? "Type a moment in UTC, such as 2026-03-14 09:30." : "";
    return isWrong;
  };
  const draw = () => {
    for (const each of lengths) each.setAttribute("aria-pressed", each.textContent === length());
    now.hidden = !params.has("at");
    complain(params.get("at") ?? "");
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!complain(input.value)) choose({ at: input.value.trim() });
  });
  draw();

  return {
    // A negative time counts back from the agent's now, so the browser's clock plays no part.
    query() {
      const span = PERIODS[length()];
      return moment() === null ? { since: -span } : { since: Math.max(moment() - span / 2, 0), until: moment() + span / 2 };
    },
    address: () => new URLSearchParams({ period: length(), ...(moment() === null ? {} : { at: params.get("at") }) }),
  };
}

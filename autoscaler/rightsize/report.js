
// A task's charts are drawn when it is first opened, since there may be thousands.
const findings = JSON.parse(document.getElementById("data").textContent);
const tasks = [...document.querySelectorAll("#tasks details")];

function drawUse(parent, chart) {
  drawChart(parent, {
    title: chart.title,
    origin: findings.origin,
    end: findings.end,
    times: chart.use.map((_, i) => (i * findings.end) / chart.use.length),
    bands: [],
    series: [
      { name: "peak use", kind: "load", values: chart.use, filled: true },
      { name: "reserved", kind: "running", values: chart.reserved },
      { name: "advice", kind: "desired", values: chart.use.map(() => chart.advice) },
    ],
    marks: chart.kills.map((time) => ({ time, kind: "violation", text: "killed for want of memory" })),
    markNames: { violation: "kill" },
  });
}

tasks.forEach((task, index) => {
  const places = task.querySelectorAll(".pair > div");
  const draw = () => findings.tasks[index].forEach((chart, i) => drawUse(places[i], chart));
  task.addEventListener("toggle", draw, { once: true });
});

const search = html(document.querySelector("#tasks .title"), "input");
Object.assign(search, { type: "search", placeholder: "Find a task", ariaLabel: "Find a task" });
search.addEventListener("input", () => {
  const wanted = search.value.trim().toLowerCase();
  for (const task of tasks) task.hidden = !task.querySelector("b").textContent.toLowerCase().includes(wanted);
});

if (findings.tasks[0]?.length) tasks[0].open = true;

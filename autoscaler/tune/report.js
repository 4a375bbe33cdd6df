
// Draws the tuning's charts from its data. A dot's place is a share of the width and of the height.
const tuning = JSON.parse(document.getElementById("data").textContent);

function drawTrials(parent) {
  const height = 340;
  const figure = html(parent, "figure", "chart");
  const caption = html(figure, "figcaption");
  const title = "Instance-hours against time short, on the first part";
  html(caption, "b", "", title);
  for (const group of tuning.groups.toReversed()) {
    const key = html(caption, "span", "key");
    html(key, "i", `dot ${group.kind}`);
    key.append(group.name);
  }
  const picture = svg(figure, "svg", { role: "img", "aria-label": title, height });
  const redraw = () => {
    const x = (share) => 60 + share * (figure.clientWidth - 84);
    const y = (share) => height - MARGIN.bottom - share * (height - MARGIN.bottom - MARGIN.top);
    picture.replaceChildren();
    tuning.up.forEach((label, i) => {
      svg(picture, "path", { class: "grid", d: `M${x(0)} ${y(i / 4)}H${x(1)}` });
      svg(picture, "text", { x: x(0) - 10, y: y(i / 4) + 4, "text-anchor": "end" }, label);
      svg(picture, "text", { x: x(i / 4), y: height - 6, "text-anchor": "middle" }, tuning.across[i]);
    });
    svg(picture, "path", { class: "budget", d: `M${x(tuning.budget)} ${y(0)}V${y(1)}` });
    svg(picture, "text", { x: x(tuning.budget), y: y(1) - 8, "text-anchor": "middle" }, "budget");
    for (const { kind, dots } of tuning.groups) {
      if (kind === "edge" && dots.length) {
        svg(picture, "path", { class: "line edge", d: `M${dots.map(({ at }) => `${x(at[0])} ${y(at[1])}`).join("L")}` });
      }
      for (const { at, text } of dots) {
        const r = kind === "written" || kind === "best" ? 8 : 3.5;
        svg(svg(picture, "circle", { class: kind, cx: x(at[0]), cy: y(at[1]), r }), "title", {}, text);
      }
    }
  };
  redraw();
  new ResizeObserver(redraw).observe(figure);
}

// Each chart also has the other policy's line. So both have the same values, and with them one scale.
function drawRuns(parent) {
  tuning.runs.forEach((run, index) => {
    const other = tuning.runs[1 - index];
    drawChart(parent, {
      title: `Instances, ${run.name}`,
      times: tuning.times,
      end: tuning.duration,
      bands: [],
      whole: true,
      series: [
        { name: "needed", kind: "load", values: tuning.needed, filled: true },
        { name: other.name, kind: "other", values: other.running },
        { name: "running", kind: "running", values: run.running },
      ],
      shortfall: [0, 2],
    });
  });
}

function addCopyButton(section) {
  const [title, block] = [section.querySelector(".title"), section.querySelector("pre")];
  const outcome = html(title, "span", "quiet");
  outcome.setAttribute("role", "status");
  html(title, "button", "", "Copy").addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(block.textContent);
      outcome.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP, as by many CI servers, has no clipboard.
      getSelection().selectAllChildren(block);
      outcome.textContent = document.execCommand("copy") ? "Copied" : "Selected; copy it by hand";
    }
  });
}

drawTrials(document.getElementById("trials"));
drawRuns(document.getElementById("held-out"));
document.querySelectorAll("#paste").forEach(addCopyButton);

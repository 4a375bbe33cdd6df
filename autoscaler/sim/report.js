
// Draws the report's charts from its data.
JSON.parse(document.getElementById("data").textContent).forEach((service, index) => {
  const holder = document.querySelectorAll(".charts")[index];
  const column = (pick) => service.moments.map(pick);
  const shared = { times: column((m) => m[0]), end: service.duration, bands: service.bands };
  if (service.unit) {
    const advice = column((m) => m[3]);
    const differs = service.moments.some((m) => m[3] !== null && m[3] !== m[2]);
    drawChart(holder, {
      ...shared,
      title: `${service.name}, in ${service.unit}`,
      marks: service.marks,
      markNames: { up: "grown", down: "shrunk", event: "event", violation: "kill or violation" },
      series: [
        { name: "used", kind: "load", values: column((m) => m[1]), filled: true },
        { name: "reserved", kind: "running", values: column((m) => m[2]) },
        ...(differs ? [{ name: "advised", kind: "desired", values: advice }] : []),
      ],
      shortfall: [0, 1],
    });
    return;
  }
  drawChart(holder, {
    ...shared,
    title: `Load on ${service.name}`,
    series: [
      { name: "load", kind: "load", values: column((m) => m[1]), filled: true },
      { name: "capacity running", kind: "running", values: column((m) => m[4] * service.capacity) },
    ],
    shortfall: [0, 1],
  });
  drawChart(holder, {
    ...shared,
    title: `Instances of ${service.name}`,
    whole: true,
    marks: service.marks,
    series: [
      { name: "needed", kind: "load", values: column((m) => m[2]), filled: true },
      { name: "running", kind: "running", values: column((m) => m[4]) },
      { name: "desired", kind: "desired", values: column((m) => m[3]) },
    ],
    shortfall: [0, 1],
  });
});

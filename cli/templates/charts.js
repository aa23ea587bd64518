const byId = (id) => document.getElementById(id);
const plots = JSON.parse(byId("plots").textContent);
// Each colour reads on both themes. The style sheet colours the charts' text.
const COLOURS = {
  action: "#3b82f6", state: "#ea8c1e", policy: "#e8347c", hold: "#9b6ef3", previous: "#12a594", mean: "#94a3b8",
  value: "#3b82f6", RMS: "#3b82f6", worst: "#3b82f655",
};
const CONFIG = { displayModeBar: false, responsive: true };
// Nothing zooms or pans, so that a finger on a chart scrolls the page.
const AXIS = { gridcolor: "#8892a22e", zerolinecolor: "#8892a266", fixedrange: true, exponentformat: "none" };
const LAYOUT = {
  font: { family: getComputedStyle(document.body).fontFamily, size: 12 },
  paper_bgcolor: "#0000", plot_bgcolor: "#0000", dragmode: false,
};

// Plotly reads some HTML in its labels.
const asText = (label) => label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function chart(id, traces, xaxis, yaxis) {
  Plotly.newPlot(id, traces, {
    ...LAYOUT,
    margin: { l: 50, r: 10, t: 30, b: 40 },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { ...AXIS, automargin: true, ...xaxis },
    yaxis: { ...AXIS, automargin: true, ...yaxis },
  }, CONFIG);
}

function bars(id, labels, series, xaxis, extras = () => ({})) {
  byId(id).style.height = `${100 + 27 * labels.length}px`;
  const traces = Object.entries(series).map(([name, x]) => ({
    type: "bar", orientation: "h", name, x, y: labels.map(asText), marker: { color: COLOURS[name], line: { width: 0 } }, ...extras(name),
  }));
  chart(id, traces, xaxis, { type: "category", autorange: "reversed", ticklabelstandoff: 6 });
}

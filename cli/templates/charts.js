const plots = JSON.parse(document.getElementById("plots").textContent);
const COLOURS = {
  action: "#2563eb", state: "#ea8c1e", policy: "#d9266b", hold: "#a16207", previous: "#0d9488", mean: "#94a3b8",
  RMS: "#2563eb", worst: "#b6c8f2",
};
const FONT = { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#646c7a" };
const CONFIG = { displayModeBar: false, responsive: true };
const GRID = { gridcolor: "#eceef2", zerolinecolor: "#d9dde4" };

// Plotly reads some HTML in its labels.
const asText = (label) => label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function chart(id, traces, xaxis, yaxis) {
  Plotly.newPlot(id, traces, {
    font: FONT,
    margin: { l: 60, r: 10, t: 30, b: 40 },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: { ...GRID, automargin: true, ...xaxis },
    yaxis: { ...GRID, automargin: true, ...yaxis },
  }, CONFIG);
}

function bars(id, labels, series, yaxis, extras = () => ({})) {
  const x = labels.map(asText);
  const traces = Object.entries(series).map(([name, y]) => ({ type: "bar", name, x, y, marker: { color: COLOURS[name] }, ...extras(name) }));
  chart(id, traces, { type: "category" }, yaxis);
}

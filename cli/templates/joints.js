// The joints of a scene: a large plot of one, and a small one of each. Cursors are plain elements, so playing redraws nothing.
const LABELS = { action: "recorded action", policy: "predicted" };
const PLOT_MARGIN = { l: 58, r: 12, t: 4, b: 22, autoexpand: false };
const hiddenLines = new Set(["mean"]);

const stepsOf = (line) => line.x ?? line.y.map((_, index) => line.x0 + index * line.dx);
const lastStepOf = (scene) => Math.max(scene.first + 1, scene.first + (scene.frames - 1) * scene.stride);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

function valueAt(line, step) {
  const value = line.x ? line.y.find((y, index) => line.x[index] === step && y !== null) : line.y[(step - line.x0) / line.dx];
  return value === undefined || value === null ? "–" : String(value);
}

function sparkline(scene, { lines, limits: [low, high] }) {
  const across = (step) => (100 * (step - scene.first)) / (lastStepOf(scene) - scene.first);
  return ["state", "action", "value", "policy"].filter((name) => name in lines).map((name) => {
    const { y } = lines[name];
    const points = stepsOf(lines[name]).map((step, index) => {
      const point = `${across(step)} ${94 - (88 * (y[index] - low)) / (high - low)}`;
      return y[index] === null ? "" : (y[index - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    return `<path stroke="${COLOURS[name]}" d="${points.join("")}"/>`;
  }).join("");
}

function drawCards(scene, choose) {
  byId("joints").replaceChildren(...scene.joints.map((joint, index) => {
    const card = fromTemplate("joint");
    card.firstElementChild.textContent = card.title = joint.name;
    card.classList.toggle("flagged", scene.flagged.includes(index));
    card.querySelector("svg").innerHTML = sparkline(scene, joint);
    card.onclick = () => {
      choose(index);
      byId("focus").scrollIntoView({ block: "nearest" });
    };
    return card;
  }));
}

function drawFocus(scene, index) {
  const { name, lines, limits: [low, high] } = scene.joints[index];
  const names = Object.keys(COLOURS).filter((line) => line in lines);
  const traces = names.filter((line) => !hiddenLines.has(line)).map((line) => ({
    name: line, ...lines[line], mode: lines[line].y.length > 1 ? "lines" : "markers", marker: { size: 9 },
    line: { color: COLOURS[line], width: line in LABELS ? 2.2 : 1.4 }, zorder: Number(line in LABELS),
  }));
  const shapes = scene.event ? [{
    type: "rect", x0: scene.event[0] - 0.5, x1: scene.event[1] + 0.5, yref: "paper", y0: 0, y1: 1,
    fillcolor: "#f59e0b", opacity: 0.15, line: { width: 0 }, layer: "below",
  }] : [];
  const room = (high - low) / 16;
  Plotly.react(byId("focus").querySelector(".plot > div"), traces, {
    ...LAYOUT, shapes, showlegend: false, margin: PLOT_MARGIN,
    xaxis: { ...AXIS, range: [scene.first, lastStepOf(scene)], nticks: 8, tickformat: "d", zeroline: false },
    yaxis: { ...AXIS, nticks: 6, tickformat: ".7~g", autorangeoptions: { include: [low - room, high + room] } },
  }, { ...CONFIG, staticPlot: true });

  byId("focus").querySelector("h3").textContent = name;
  [...byId("joints").children].forEach((card, place) => card.setAttribute("aria-pressed", place === index));
  byId("values").replaceChildren(...names.map((line) => {
    const label = fromTemplate("value"), [box, text] = label.children;
    label.dataset.line = line;
    label.style.accentColor = COLOURS[line];
    text.textContent = LABELS[line] ?? line;
    box.checked = !hiddenLines.has(line);
    box.onchange = () => hiddenLines[box.checked ? "delete" : "add"](line);
    return label;
  }));
}

function showValues(scene, index, step) {
  byId("scene").style.setProperty("--progress", (step - scene.first) / (lastStepOf(scene) - scene.first));
  for (const label of byId("values").children) {
    label.lastElementChild.value = valueAt(scene.joints[index].lines[label.dataset.line], step);
  }
  scene.joints.forEach(({ lines }, place) => {
    byId("joints").children[place].querySelector("output").value = valueAt(lines.action ?? lines.state ?? lines.value, step);
  });
}

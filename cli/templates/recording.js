// The report's links to its scenes, and its charts.
const { scenes, opening, whole } = plots.player;
let sceneNumber;

function openScene(number, plays) {
  const scene = scenes[(sceneNumber = (number + scenes.length) % scenes.length)];
  player.open(scene, plays);
  byId("whole").hidden = !Object.hasOwn(whole, scene.episode) || whole[scene.episode] === sceneNumber;
}

byId("whole").onclick = () => openScene(whole[scenes[sceneNumber].episode]);
byId("previous").onclick = () => openScene(sceneNumber - 1);
byId("next").onclick = () => openScene(sceneNumber + 1);
byId("previous").hidden = byId("next").hidden = scenes.length < 2;
for (const link of document.querySelectorAll("[data-scene]")) link.onclick = () => openScene(Number(link.dataset.scene));
for (const link of document.querySelectorAll("[data-command]")) {
  link.onclick = () => {
    player.describe({ ...link.dataset, caption: "The page has no room for this episode.", remarks: "" }, false);
    byId("whole").hidden = true;
  };
}
openScene(opening, false);

if (plots.scores) {
  const { best, joints, per_joint, per_horizon } = plots.scores;
  // The mean action is far off as a rule, and would flatten the rest.
  const shown = (name) => ({ visible: name !== "mean" || best === "mean" || "legendonly" });
  bars("joint-errors", joints, per_joint, { title: { text: "MAE" } }, shown);
  if (per_horizon.policy.length > 1) {
    const lines = Object.entries(per_horizon).map(([name, y]) => ({ name, y, ...shown(name), line: { color: COLOURS[name] } }));
    chart("horizon-errors", lines, { title: { text: "steps ahead" } }, { title: { text: "MAE" }, rangemode: "tozero" });
  }
}
if (plots.tokens) {
  const { joints, ...errors } = plots.tokens;
  bars("token-errors", joints, errors, { title: { text: "share of range" }, tickformat: ".3~%" });
}

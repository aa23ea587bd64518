// The review page. The server holds the list and the edits; this script shows them and sends each decision.
const listing = { query: "", sort: "", descending: false, count: plots.rows };
const canvas = byId("screen").appendChild(document.createElement("canvas"));
let current = null, listVersion = 0, episodeVersion = 0;

async function ask(path, parameters, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const answer = await fetch(`${path}?${new URLSearchParams(parameters)}`, post).catch(() => {
    throw new Error("gymreel view does not answer. Start it again, and reload this page.");
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

function tell(text, failed = false) {
  byId("saved").value = text;
  byId("saved").classList.toggle("failed", failed);
}

// Decisions run in the order in which they were made, however fast the keys come.
let queue = Promise.resolve();
const inTurn = (work) => (queue = queue.then(work).catch((error) => tell(error.message, true)));

// Frames come as JPEG sheets of a few steps each, so playing starts at once and any step is exact.
function streamedClock({ episode, frames, rate }) {
  const clock = silentClock(frames / rate), sheets = new Map();
  const sheetOf = (frame) => Math.floor(frame / plots.sheet), ahead = Math.ceil((2 * rate) / plots.sheet);
  let shown = 0, isLoading = false, isWaiting = false;

  async function load() {
    isLoading = true;
    while (current.scene?.episode === episode && canvas.clock === clock) {
      const here = sheetOf(shown);
      let number = here;
      while (sheets.has(number)) number += 1;
      if (number > Math.min(here + ahead, sheetOf(frames - 1))) break;
      const image = Object.assign(new Image(), { src: `frames?${new URLSearchParams({ id: episode, sheet: number })}` });
      await image.decode().catch(() => tell("The frames could not be loaded.", true));
      sheets.set(number, image);
      for (const old of sheets.keys()) if (Math.abs(old - here) > 4 * ahead) sheets.delete(old);
      if (number === sheetOf(shown)) draw(shown);
    }
    isLoading = false;
  }

  function draw(frame) {
    if (canvas.clock !== clock) return;
    const image = sheets.get(sheetOf((shown = frame)));
    if (image?.naturalWidth) {
      const count = Math.min(plots.sheet, frames - sheetOf(frame) * plots.sheet), height = image.naturalHeight / count;
      if (canvas.width !== image.naturalWidth || canvas.height !== height) Object.assign(canvas, { width: image.naturalWidth, height });
      canvas.getContext("2d").drawImage(image, 0, -height * (frame % plots.sheet));
      canvas.dataset.frame = frame;
    }
    if (image && isWaiting) clock.play();
    isWaiting = !image && (isWaiting || !clock.paused);
    if (isWaiting) clock.pause();
    if (!isLoading) load();
  }

  canvas.clock = clock;
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
  delete canvas.dataset.frame;
  return {
    draw,
    get currentTime() { return clock.currentTime; },
    set currentTime(time) { clock.currentTime = time; },
    get ended() { return clock.ended; },
    get paused() { return clock.paused && !isWaiting; },
    play: () => clock.play(),
    pause() { isWaiting = false; clock.pause(); },
  };
}

function rowOf({ id, verdict, decision, kinds, task, steps }) {
  const row = fromTemplate("row"), badge = row.querySelector(".badge");
  row.dataset.id = row.querySelector(".name").textContent = id;
  badge.classList.add(verdict);
  badge.textContent = verdict;
  row.querySelector(".decision").textContent = decision;
  row.classList.toggle("dropped", decision === "dropped");
  row.querySelector(".found").textContent = kinds.join(", ");
  row.querySelector(".task").textContent = row.title = task;
  row.querySelector(".number").textContent = steps?.toLocaleString("en") ?? "";
  return row;
}

function markCurrent(scrolls) {
  for (const row of byId("episode-table").tBodies[0].rows) {
    row.setAttribute("aria-current", row.dataset.id === current?.id);
    if (!scrolls || row.dataset.id !== current?.id) continue;
    const list = byId("list"), place = row.getBoundingClientRect(), frame = list.getBoundingClientRect();
    list.scrollTop += Math.min(0, place.top - frame.top - 32) + Math.max(0, place.bottom - frame.bottom);
  }
}

async function showList() {
  const version = ++listVersion, { rows, found, total, progress, checks } = await ask("episodes", listing);
  if (version === listVersion) {
    byId("episode-table").tBodies[0].replaceChildren(...rows.map(rowOf));
    byId("episode-count").value = `${found < total ? `${found.toLocaleString("en")} of ` : ""}${total.toLocaleString("en")} episodes`;
    byId("more").hidden = rows.length >= found;
    byId("progress").textContent = progress;
    markCurrent(false);
  }
  return { rows, checks };
}

function showDecisions() {
  const { edit, scene, proposal, task, summary, findings } = current, [start, stop] = edit.trim ?? [];
  const pressed = {
    keep: edit.keep === true, drop: edit.keep === false, success: edit.success === true, failure: edit.success === false,
    "trim-start": Boolean(start), "trim-stop": (stop ?? null) !== null,
    accept: proposal?.state === "accepted", reject: proposal?.state === "rejected",
  };
  for (const [id, is] of Object.entries(pressed)) byId(id).setAttribute("aria-pressed", is);
  for (const id of ["keep", "trim-start", "trim-stop", "untrim", "success", "failure", "reject", "instruction-input"]) byId(id).disabled = !scene;
  if (document.activeElement !== byId("instruction-input")) byId("instruction-input").value = task;
  byId("proposal").hidden = !proposal;
  byId("proposal-text").textContent = proposal?.text ?? "";
  byId("edit-text").textContent = summary;
  byId("findings").innerHTML = findings; // the server has escaped it, as for the report
  for (const link of byId("findings").querySelectorAll("[data-scene]")) {
    link.onclick = (event) => {
      event.preventDefault();
      inTurn(() => openEpisode(current.id, { finding: link.dataset.scene }));
    };
  }
  const [first, last] = current.kept, length = Math.max(1, (scene?.frames ?? 1) - 1);
  byId("focus").style.setProperty("--cut-start", first / length);
  byId("focus").style.setProperty("--cut-end", Math.max(0, 1 - last / length));
}

const plotly = new Promise((onload, onerror) => addEventListener("load", () => {
  document.head.append(Object.assign(document.createElement("script"), { src: "plotly.js", onload, onerror }));
}));

async function openEpisode(id, parameters = {}) {
  const version = ++episodeVersion, [episode] = await Promise.all([ask("episode", { id, scene: true, ...parameters }), plotly]);
  if (version !== episodeVersion) return;
  current = episode;
  history.replaceState(null, "", `#${encodeURIComponent(id)}`);
  byId("instruction-input").blur();
  showDecisions();
  markCurrent(true);
  if (current.scene) player.open(current.scene, undefined, current.filmed && streamedClock(current.scene));
  else player.describe({ title: current.title, caption: "This episode cannot be played.", remarks: "", command: "" }, false);
}

// Otherwise the next decision would go to an episode that the filter hides.
async function openFirstFound() {
  const { rows } = await showList();
  if (rows.length && !rows.some(({ id }) => id === current?.id)) await openEpisode(rows[0].id);
}

async function refresh() {
  if (current) Object.assign(current, await ask("episode", { id: current.id }));
  if (current) showDecisions();
  return showList();
}

// `changes` is a function of the episode's edit so far. The cursor is read at once, since playing moves it.
function decide(changes) {
  const step = current?.scene ? player.step() : 0;
  inTurn(async () => {
    if (!current) return;
    const { saved } = await ask("edit", {}, { id: current.id, changes: changes(current.edit, step) });
    tell(saved);
    await refresh();
  });
}

function go(way) {
  inTurn(async () => {
    const { id, place } = await ask("neighbour", { ...listing, id: current?.id ?? "", way });
    if (id === null) return way === "review" && tell("Nothing is left to review.");
    if (place >= listing.count && place < listing.count + plots.rows) {
      listing.count += plots.rows;
      await showList();
    }
    await openEpisode(id);
  });
}

const toggled = (name, value) => () => decide((edit) => ({ [name]: edit[name] === value ? null : value }));
const clicks = {
  keep: () => decide(() => ({ keep: true })),
  drop: () => decide(() => ({ keep: false })),
  success: toggled("success", true),
  failure: toggled("success", false),
  "trim-start": () => decide((edit, step) => ({ trim: [step, edit.trim?.[1] ?? null] })),
  "trim-stop": () => decide((edit, step) => ({ trim: [edit.trim?.[0] ?? 0, step + 1] })),
  untrim: () => decide(() => ({ trim: null })),
  accept: () => current?.proposal && decide(() => current.proposal.accept),
  reject: () => current?.proposal && decide(() => current.proposal.reject),
  "next-to-review": () => go("review"),
  more: () => { listing.count += 5 * plots.rows; inTurn(showList); },
  undo: () => inTurn(async () => {
    const { id, saved } = await ask("undo", {}, {});
    tell(saved);
    if (id !== null && id !== current?.id) await openEpisode(id);
    await refresh();
  }),
};
for (const [id, click] of Object.entries(clicks)) byId(id).onclick = click;
canvas.onclick = () => byId("play").click();
byId("instruction-input").onchange = ({ target: { value } }) => decide(() => ({ instruction: value.trim() || null }));
byId("episode-table").tBodies[0].onclick = ({ target }) => {
  const { id } = target.closest("tr").dataset;
  inTurn(() => openEpisode(id));
};
byId("filter").oninput = ({ target }) => {
  Object.assign(listing, { query: target.value, count: plots.rows });
  showList().catch((error) => tell(error.message, true));
};
for (const heading of byId("episode-table").tHead.rows[0].cells) {
  heading.onclick = () => {
    Object.assign(listing, { sort: heading.textContent, descending: markSorted(heading) < 0 });
    inTurn(showList);
  };
}

onkeydown = (event) => {
  const { key, target, shiftKey } = event;
  if (target.matches("input[type=text], input[type=search]")) {
    if (key === "Escape" && target.type === "text") target.value = current.task;
    if (key === "Escape" || key === "Enter") target.blur();
    if (key === "Enter" && target.type === "search") inTurn(openFirstFound);
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const move = (steps) => current?.scene && player.takeOver(player.step() + steps * (shiftKey ? 10 : 1));
  const button = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === key.toLowerCase());
  const act = {
    " ": () => current?.scene && byId("play").click(),
    ArrowLeft: () => move(-1), ArrowRight: () => move(1), ArrowUp: () => go("up"), ArrowDown: () => go("down"),
    "/": () => byId("filter").select(), t: () => byId("instruction-input").select(),
  }[key] ?? (button && (() => button.click()));
  if (!act) return;
  event.preventDefault();
  if (key === " ") target.blur(); // or Firefox would also press the button that was clicked last
  act();
};

// The checks run behind the page, and each pass that ends brings new verdicts.
async function followChecks(seen) {
  const { checks, is_done } = await ask("checks", {});
  if (checks !== seen) await inTurn(refresh);
  if (!is_done) setTimeout(() => followChecks(checks).catch((error) => tell(error.message, true)), 500);
}

inTurn(async () => {
  const { rows, checks } = await showList(), first = rows[0].id;
  followChecks(checks);
  await openEpisode(decodeURIComponent(location.hash.slice(1)) || first).catch(() => openEpisode(first));
});

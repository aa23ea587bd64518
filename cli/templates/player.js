// The joint plots follow the video. Their cursors are plain elements, so that playing redraws no plot.
{
  const { joints, frames, stride, rate, instructions, marks } = plots.player;
  const [section, play, scrub, stepLabel, legend, instruction] =
    ["player", "play", "scrub", "step", "legend", "instruction"].map((id) => document.getElementById(id));
  const cards = [...section.querySelectorAll(".joint")];
  const video = section.querySelector("video");
  const clock = video ?? silentClock(frames / rate);
  const lastStep = Math.max(1, (frames - 1) * stride);
  const visible = new Set(["action", "state", "policy"]);
  const LEFT = 46, RIGHT = 8;

  // Stands in for the video of a recording without cameras.
  function silentClock(duration) {
    let position = 0, since = null;
    const running = () => Math.min(duration, position + (since === null ? 0 : (performance.now() - since) / 1000));
    return {
      get currentTime() { return running(); },
      set currentTime(time) { position = time; since &&= performance.now(); },
      get paused() { return since === null || running() >= duration; },
      play() { position = running() % duration; since = performance.now(); },
      pause() { position = running(); since = null; },
    };
  }

  function draw() {
    const shapes = marks.filter(([first, last]) => first > 0 || last < lastStep).map(([first, last]) => ({
      type: "rect", x0: first - 0.5, x1: last + 0.5, yref: "paper", y0: 0, y1: 1,
      fillcolor: "#f59e0b", opacity: 0.16, line: { width: 0 }, layer: "below",
    }));
    joints.forEach(({ lines, limits: [low, high] }, index) => {
      const margin = (high - low) / 16;
      const traces = Object.entries(lines).filter(([name]) => visible.has(name)).map(([name, line]) => ({
        name, dx: stride, ...line, mode: line.y.length > 1 ? "lines" : "markers", line: { color: COLOURS[name], width: 1.5 },
      }));
      Plotly.react(cards[index].querySelector(".plot"), traces, {
        font: { ...FONT, size: 10 }, shapes, showlegend: false,
        margin: { l: LEFT, r: RIGHT, t: 2, b: 18, autoexpand: false },
        xaxis: { ...GRID, range: [0, lastStep], nticks: 5 },
        yaxis: { ...GRID, nticks: 4, tickformat: ".3~g", autorangeoptions: { include: [low - margin, high + margin] } },
      }, { ...CONFIG, staticPlot: true });
    });
  }

  function show() {
    const frame = Math.min(frames - 1, Math.floor(clock.currentTime * rate + 1e-3));
    section.style.setProperty("--progress", (frame * stride) / lastStep);
    scrub.value = frame;
    stepLabel.value = `step ${frame * stride}`;
    play.textContent = clock.paused ? "Play" : "Pause";
    instruction.textContent = instructions.findLast(([start]) => start <= frame)[1];
    joints.forEach(({ lines }, index) => {
      cards[index].querySelector("output").value = Number((lines.action ?? lines.state).y[frame].toPrecision(3));
    });
  }

  function follow() {
    show();
    if (!clock.paused) requestAnimationFrame(follow);
  }

  function goTo(step) {
    const frame = Math.max(0, Math.min(frames - 1, Math.round(step / stride)));
    clock.currentTime = (frame + 0.5) / rate;
    show();
  }

  play.onclick = () => {
    if (clock.paused) clock.play()?.catch(show); else clock.pause();
    if (!video) follow();
  };
  scrub.oninput = () => goTo(scrub.valueAsNumber * stride);
  if (video) Object.assign(video, { onclick: play.onclick, onplay: follow, onpause: show, ontimeupdate: show });
  for (const link of document.querySelectorAll("[data-step]")) link.onclick = () => goTo(Number(link.dataset.step));
  for (const card of cards) {
    card.onclick = ({ clientX }) => {
      const { left, width } = card.querySelector(".plot").getBoundingClientRect();
      goTo(((clientX - left - LEFT) / (width - LEFT - RIGHT)) * lastStep);
    };
  }
  for (const name of Object.keys(COLOURS).filter((name) => joints.some(({ lines }) => name in lines))) {
    const box = Object.assign(document.createElement("input"), { type: "checkbox", checked: visible.has(name) });
    box.style.accentColor = COLOURS[name];
    box.onchange = () => {
      if (box.checked) visible.add(name); else visible.delete(name);
      draw();
    };
    legend.appendChild(document.createElement("label")).append(box, name);
  }
  section.style.setProperty("--left", `${LEFT}px`);
  section.style.setProperty("--right", `${RIGHT}px`);
  draw();
  show();
}

// Plays one scene at a time. The video is the clock that the plots follow.
// Stands in for the video of a scene without cameras.
function silentClock(duration) {
  let position = 0, since = null;
  const running = () => Math.min(duration, position + (since === null ? 0 : (performance.now() - since) / 1000));
  return {
    get currentTime() { return running(); },
    set currentTime(time) { position = time; since = this.paused ? null : performance.now(); },
    get ended() { return running() >= duration; },
    get paused() { return since === null || this.ended; },
    play() { position = running() % duration; since = performance.now(); },
    pause() { position = running(); since = null; },
  };
}

const player = (() => {
  const video = document.querySelector("#screen video");
  let scene, clock, focus, restsOn;

  const frame = () => Math.min(scene.frames - 1, Math.floor(clock.currentTime * scene.rate + 1e-3));
  const step = () => scene.first + frame() * scene.stride;

  function show() {
    byId("scrub").value = frame();
    byId("step").value = `step ${step()}`;
    byId("play").textContent = clock.paused ? "Play" : "Pause";
    byId("instruction").textContent = scene.instructions.findLast(([start]) => start <= step())[1];
    showValues(scene, focus, step());
    clock.draw?.(frame());
  }

  function goTo(step) {
    const frame = Math.max(0, Math.min(scene.frames - 1, Math.round((step - scene.first) / scene.stride)));
    clock.currentTime = (frame + 0.5) / scene.rate;
    show();
  }

  function settle() {
    clock.pause();
    if (restsOn !== null) goTo(restsOn);
    restsOn = null;
  }

  function follow() {
    if (clock.ended) settle();
    show();
    if (!clock.paused) requestAnimationFrame(follow);
  }

  function play() {
    clock.play()?.catch(settle);
    if (clock !== video) follow();
  }

  function choose(index) {
    drawFocus(scene, (focus = index));
    show();
  }

  function describe({ title, caption, remarks, command }, hasScene) {
    clock?.pause();
    byId("scene-title").textContent = title;
    byId("caption").textContent = caption;
    byId("remarks").textContent = remarks;
    byId("replay-command").textContent = command;
    byId("scene").hidden = !hasScene;
  }

  // A scene that the reader chose plays once, and then rests on the step in question. A `source` of frames replaces its video.
  function open(chosen, plays = !matchMedia("(prefers-reduced-motion: reduce)").matches, source = null) {
    describe((scene = chosen), true);
    byId("screen").classList.toggle("blind", !scene.video && !source);
    if (scene.video) video.src = scene.video;
    clock = source || (scene.video ? video : silentClock(scene.frames / scene.rate));
    byId("scrub").max = scene.frames - 1;
    drawCards(scene, choose);
    choose(scene.focus);
    Plotly.Plots.resize(byId("focus").querySelector(".plot > div"));
    restsOn = scene.step;
    if (plays) play(); else settle();
  }

  function takeOver(step) {
    restsOn = null;
    clock.pause();
    goTo(step);
  }

  byId("play").onclick = video.onclick = () => {
    restsOn = null;
    if (clock.paused) play(); else clock.pause();
    show();
  };
  byId("scrub").oninput = ({ target }) => takeOver(scene.first + target.valueAsNumber * scene.stride);
  byId("focus").querySelector(".plot").onclick = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const share = (clientX - left - PLOT_MARGIN.l) / (width - PLOT_MARGIN.l - PLOT_MARGIN.r);
    takeOver(scene.first + share * (lastStepOf(scene) - scene.first));
  };
  byId("values").onchange = () => choose(focus);
  Object.assign(video, { onplay: follow, onended: follow, onpause: show, ontimeupdate: show });
  byId("focus").style.setProperty("--left", `${PLOT_MARGIN.l}px`);
  byId("focus").style.setProperty("--right", `${PLOT_MARGIN.r}px`);
  return { open, describe, step, takeOver };
})();

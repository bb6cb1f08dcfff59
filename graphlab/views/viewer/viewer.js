// Shows the scenes that Python lays out. Panning and zooming happen here, with no round trip.

const PAGE = `
<div class="gl-viewer-bar">
  <input type="search" placeholder="Search: op, function, scope, type, line" aria-label="Search">
  <span class="gl-viewer-position"></span>
  <button data-do="previous" title="Previous match (Shift+Enter)">&lsaquo;</button>
  <button data-do="next" title="Next match (Enter)">&rsaquo;</button>
  <button data-do="out" title="Zoom out">&minus;</button>
  <button data-do="in" title="Zoom in">+</button>
  <button data-do="fit" title="Show the whole drawing">Fit</button>
  <button data-do="restart" title="Close what was opened">Overview</button>
</div>
<div class="gl-viewer-body">
  <div class="gl-viewer-window" tabindex="0"><div class="gl-viewer-sheet"></div></div>
  <div class="gl-viewer-details mathjax_ignore"></div>
</div>
<div class="gl-viewer-caption"></div>`;

const HINT = "Click a box to open it; drag to move; Ctrl+scroll to zoom.";
const MARGIN = 12;
const LEGIBLE = 0.75;
const DRAG = 4; // Pixels. A shorter move is a click.

// Where the sheet lies in the window, and how large it is.
class Camera {
  constructor(frame, sheet) {
    Object.assign(this, { frame, sheet, x: 0, y: 0, scale: 1 });
  }

  pan(dx, dy) {
    // Some of the drawing always stays in view.
    const within = (at, size, room) => Math.min(Math.max(at, 40 - size * this.scale), room - 40);
    this.x = within(this.x + dx, this.sheet.offsetWidth, this.frame.clientWidth);
    this.y = within(this.y + dy, this.sheet.offsetHeight, this.frame.clientHeight);
    this.sheet.style.transform = `translate(${this.x}px, ${this.y}px) scale(${this.scale})`;
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const change = Math.min(Math.max(this.scale * factor, 0.03), 4) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change));
  }

  // Show as much as fits at a scale of at least `smallest`, from the top.
  fit(smallest) {
    const { clientWidth: width, clientHeight: height } = this.frame;
    const { offsetWidth: wide, offsetHeight: tall } = this.sheet;
    const fitting = Math.min((width - 2 * MARGIN) / wide, (height - 2 * MARGIN) / tall, 1);
    this.scale = Math.max(fitting, smallest);
    this.x = (width - wide * this.scale) / 2;
    this.y = Math.max(MARGIN, (height - tall * this.scale) / 2);
    this.pan(0, 0);
  }

  // The middle of an element's top edge, in the window.
  top(element) {
    const [box, frame] = [element, this.frame].map((e) => e.getBoundingClientRect());
    return { x: box.left + box.width / 2 - frame.left, y: box.top - frame.top };
  }

  bring(element, { x, y }) {
    const now = this.top(element);
    this.pan(x - now.x, y - now.y);
  }

  // Make an element legible, and put it as near to a place as leaves most of it in view.
  show(element, { x, y }) {
    this.zoom(Math.max(1, LEGIBLE / this.scale));
    const { width, height } = element.getBoundingClientRect();
    const { clientWidth: wide, clientHeight: tall } = this.frame;
    const half = Math.min(width / 2 + MARGIN, wide / 2);
    this.bring(element, {
      x: Math.min(Math.max(x, half), wide - half),
      y: Math.max(MARGIN, Math.min(y ?? (tall - height) / 2, tall - height - MARGIN)),
    });
  }
}

function render({ model, el }) {
  el.classList.add("gl-viewer");
  el.dataset.lmSuppressShortcuts = "true"; // Or JupyterLab takes Shift+Enter and the arrows.
  el.innerHTML = PAGE;
  const [frame, sheet, details, caption, position] = [
    "window", "sheet", "details", "caption", "position",
  ].map((name) => el.querySelector(`.gl-viewer-${name}`));
  const input = el.querySelector("input");
  const camera = new Camera(frame, sheet);
  const box = (id) => (id ? sheet.querySelector(`[id="${id}"]`) : null);
  let shown = {};

  function send(action, argument) {
    el.classList.add("gl-viewer-busy");
    model.send({ action, argument });
  }

  function draw() {
    const scene = model.get("scene");
    // A hidden window has no size to place anything by. It draws once it has one.
    if (!scene.svg || scene === shown || !frame.clientWidth) return;
    const held = box(scene.selected) && camera.top(box(scene.selected));
    if (scene.svg !== shown.svg) sheet.innerHTML = scene.svg;
    if (scene.query !== shown.query && document.activeElement !== input) input.value = scene.query;
    details.innerHTML = scene.details;
    position.textContent = scene.position;
    caption.textContent = `${scene.caption}. ${HINT}`;
    sheet.querySelector(".gl-selected")?.classList.remove("gl-selected");
    const selected = box(scene.selected);
    selected?.classList.add("gl-selected");
    const isFresh = scene.move === "start" || !shown.svg;
    if (isFresh) camera.fit(LEGIBLE);
    if (isFresh && !selected && sheet.offsetWidth * camera.scale > frame.clientWidth) {
      const first = sheet.querySelector("g.op");
      if (first) camera.bring(first, { x: frame.clientWidth / 2, y: Math.min(camera.top(first).y, 80) });
    } else if (selected && (isFresh || scene.move === "centre" || !held)) {
      camera.show(selected, { x: frame.clientWidth / 2 });
    } else if (selected) {
      camera.show(selected, held);
    } else {
      camera.pan(0, 0);
    }
    if (scene.move === "centre") el.scrollIntoView({ block: "nearest" });
    shown = scene;
    el.classList.remove("gl-viewer-busy");
  }

  const find = (by) =>
    input.value === shown.query ? send("step", by) : send("search", input.value);
  const actions = {
    previous: () => find(-1),
    next: () => find(1),
    out: () => camera.zoom(0.8),
    in: () => camera.zoom(1.25),
    fit: () => camera.fit(0),
    restart: () => send("restart"),
  };
  for (const button of el.querySelectorAll("button[data-do]")) {
    button.onclick = actions[button.dataset.do];
  }
  input.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) find(event.shiftKey ? -1 : 1);
  };
  input.oninput = () => input.value || send("search", "");

  let press = null;
  frame.onpointerdown = (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, y: event.clientY, target: event.target, dragged: false };
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointermove = (event) => {
    if (!press) return;
    const [dx, dy] = [event.clientX - press.x, event.clientY - press.y];
    if (!press.dragged && Math.hypot(dx, dy) < DRAG) return;
    Object.assign(press, { x: event.clientX, y: event.clientY, dragged: true });
    camera.pan(dx, dy);
  };
  frame.onpointerup = () => {
    if (press && !press.dragged) send("click", press.target.closest('g[id^="part"]')?.id ?? "");
    press = null;
  };
  frame.onpointercancel = () => (press = null);
  frame.onwheel = (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    // Until the drawing is clicked, the wheel goes on scrolling the notebook.
    if (!zooms && document.activeElement !== frame) return;
    event.preventDefault();
    const { left, top } = frame.getBoundingClientRect();
    if (!zooms) return camera.pan(-event.deltaX, -event.deltaY);
    camera.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
  };
  frame.onkeydown = (event) => {
    const way = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    if (!way) return;
    event.preventDefault();
    camera.pan(60 * way[0], 60 * way[1]);
  };

  const sizes = new ResizeObserver(() => requestAnimationFrame(draw));
  sizes.observe(frame);
  model.on("change:scene", draw);
  return () => {
    sizes.disconnect();
    model.off("change:scene", draw);
  };
}

export default { render };

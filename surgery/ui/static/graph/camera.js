// Which part of the graph is on screen, and the gestures that move it.

const CLOSEST = 3;
const GLIDE_MILLISECONDS = 220;
const DRAG_PIXELS = 4;

export class Camera {
  /** The point of the graph at the centre of the view. */
  x = 0;
  y = 0;
  scale = 1;
  width = 0;
  height = 0;
  /** @type {Box} */
  bounds = { x: 0, y: 0, w: 1, h: 1 };
  #glide = 0;
  #onMove;

  /** @param {() => void} onMove */
  constructor(onMove) {
    this.#onMove = onMove;
  }

  /** The visible part of the graph. */
  get view() {
    const [w, h] = [this.width / this.scale, this.height / this.scale];
    return { x: this.x - w / 2, y: this.y - h / 2, w, h };
  }

  /** @param {Box} box */
  scaleToFit(box) {
    return Math.min(Math.max(this.width - 110, 50) / box.w, Math.max(this.height - 110, 50) / box.h);
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} scale
   */
  moveTo(x, y, scale = this.scale) {
    cancelAnimationFrame(this.#glide);
    this.#set(x, y, scale);
  }

  /** @type {(x: number, y: number, scale: number) => void} */
  #set = (x, y, scale) => {
    const { bounds } = this;
    const [slackX, slackY] = [this.width, this.height].map((size) => (0.35 * size) / scale);
    this.x = Math.max(bounds.x - slackX, Math.min(bounds.x + bounds.w + slackX, x));
    this.y = Math.max(bounds.y - slackY, Math.min(bounds.y + bounds.h + slackY, y));
    this.scale = scale;
    this.#onMove();
  };

  /**
   * Move smoothly over a short way, and at once over a long one.
   * @param {number} x
   * @param {number} y
   * @param {number} scale
   */
  glideTo(x, y, scale = this.scale) {
    const from = { x: this.x, y: this.y, scale: this.scale, time: performance.now() };
    const isFar = Math.hypot(x - from.x, y - from.y) * Math.max(scale, from.scale) > 3 * this.height;
    if (isFar || matchMedia("(prefers-reduced-motion: reduce)").matches) return this.moveTo(x, y, scale);
    const step = () => {
      const t = 1 - (1 - Math.min(1, (performance.now() - from.time) / GLIDE_MILLISECONDS)) ** 3;
      this.#set(from.x + (x - from.x) * t, from.y + (y - from.y) * t, from.scale * (scale / from.scale) ** t);
      if (t < 1) this.#glide = requestAnimationFrame(step);
    };
    cancelAnimationFrame(this.#glide);
    step();
  }

  /**
   * @param {number} dx in pixels
   * @param {number} dy
   */
  pan(dx, dy) {
    this.moveTo(this.x + dx / this.scale, this.y + dy / this.scale);
  }

  /**
   * @param {number} factor
   * @param {number} dx the fixed point, in pixels from the centre
   * @param {number} dy
   */
  zoom(factor, dx = 0, dy = 0) {
    const farthest = Math.min(0.4, 0.8 * this.scaleToFit(this.bounds));
    const scale = Math.max(farthest, Math.min(CLOSEST, this.scale * factor));
    const shift = 1 / this.scale - 1 / scale;
    this.moveTo(this.x + dx * shift, this.y + dy * shift, scale);
  }

  fit() {
    const { x, y, w, h } = this.bounds;
    this.glideTo(x + w / 2, y + h / 2, Math.min(1, this.scaleToFit(this.bounds)));
  }
}

/**
 * Drag, pinch and wheel. The plain wheel belongs to the notebook until the graph is clicked, and goes back to it
 * when the pointer leaves the workbench or the graph ends.
 * @param {HTMLElement} surface
 * @param {HTMLElement} root
 * @param {Camera} camera
 * @param {() => number} strayed how many pixels sideways the graph has wandered, which the wheel follows
 */
export function attachGestures(surface, root, camera, strayed) {
  /** @type {Map<number, {x: number, y: number}>} */
  const pointers = new Map();
  let travelled = 0;
  let ownsWheel = false;
  /** @type {(factor: number, x: number, y: number) => void} */
  const zoomAt = (factor, x, y) => {
    const frame = surface.getBoundingClientRect();
    camera.zoom(factor, x - frame.left - frame.width / 2, y - frame.top - frame.height / 2);
  };

  root.addEventListener("pointerleave", () => (ownsWheel = false));
  surface.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    ownsWheel = true;
    travelled = 0;
    if (event.isPrimary) pointers.clear();
    pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
  });
  surface.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || !event.buttons) return;
    const now = { x: event.clientX, y: event.clientY };
    travelled += Math.hypot(now.x - last.x, now.y - last.y);
    if (travelled < DRAG_PIXELS) return;
    surface.setPointerCapture(event.pointerId);
    surface.classList.add("dragging");
    pointers.set(event.pointerId, now);
    const other = [...pointers.values()].find((point) => point !== now);
    if (!other) return camera.pan(last.x - now.x, last.y - now.y);
    const span = (/** @type {typeof now} */ point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
    zoomAt(span(now) / span(last), other.x, other.y);
  });
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"]))
    surface.addEventListener(type, (event) => {
      pointers.delete(event.pointerId);
      surface.classList.remove("dragging");
    });
  // The click that ends a drag selects nothing.
  surface.addEventListener("click", (event) => travelled >= DRAG_PIXELS && event.stopImmediatePropagation(), true);

  surface.addEventListener(
    "wheel",
    (event) => {
      const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 20;
      const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
      const isFull = root.classList.contains("full");
      if (event.ctrlKey || event.metaKey) {
        zoomAt(Math.exp(-Math.max(-30, Math.min(30, dy)) / 120), event.clientX, event.clientY);
      } else if (ownsWheel || isFull) {
        const before = [camera.x, camera.y];
        if (event.shiftKey) camera.pan(dx || dy, 0);
        else camera.pan(dx || Math.max(-Math.abs(dy), Math.min(Math.abs(dy), strayed())), dy);
        if (!isFull && camera.x === before[0] && camera.y === before[1]) return;
      } else return;
      event.preventDefault();
    },
    { passive: false },
  );
}

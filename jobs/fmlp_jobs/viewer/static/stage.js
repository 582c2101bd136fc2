// The zoomable image with its overlays. All coordinates are pixels of the compact mask.
import { formatUrl, getRowKey } from "./api.js";
import { setMessage } from "./dom.js";

const MASK_LONGER_SIDE = 512; // COMPACT_LONGER_SIDE of fmlp_core
const MAX_ZOOM = 64;
const ZOOM_STEP = 1.5;
const WHEEL_PIXELS_PER_DOUBLING = 300;
const PIXELS_PER_WHEEL_LINE = 30;

export class Stage {
  /** Called with a primary-button pointer event. If it returns true, the gesture draws and does not pan. */
  isDrawingGesture = () => false;
  #size = { width: 1, height: 1 };
  #view = { zoom: 1, x: 0, y: 0 };
  #pointers = new Map();

  constructor(element) {
    this.element = element;
    this.canvas = element.querySelector(".stage-canvas");
    this.content = element.querySelector(".stage-content");
    this.canvas.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    this.canvas.addEventListener("pointerdown", (event) => this.#addPointer(event));
    this.canvas.addEventListener("pointermove", (event) => this.#movePointer(event));
    for (const type of ["pointerup", "pointercancel"]) {
      this.canvas.addEventListener(type, (event) => this.#pointers.delete(event.pointerId));
    }
    this.canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    this.canvas.addEventListener("dblclick", (event) => {
      if (!this.isDrawingGesture(event)) this.#zoomBy(2, this.#toCanvasPoint(event));
    });
    const factors = { in: ZOOM_STEP, out: 1 / ZOOM_STEP, fit: 0 };
    for (const button of element.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () =>
        this.#zoomBy(factors[button.dataset.zoom], { x: this.#size.width / 2, y: this.#size.height / 2 }),
      );
    }
  }

  /** Show the image of `row` without overlays, fitted to the stage. The thumbnail is visible until it has loaded. */
  showImage(row) {
    const scale = MASK_LONGER_SIDE / Math.max(row.width, row.height);
    const [width, height] = [row.width, row.height].map((side) => Math.round(side * scale) || 1);
    this.#size = { width, height };
    this.element.querySelector(".zoom-controls").hidden = !row.width;
    this.canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
    for (const image of this.content.querySelectorAll("image")) {
      const thumbnail = image.classList.contains("preview-image");
      // A reused element would show the previous lesion until the new image has loaded.
      const replacement = image.cloneNode();
      replacement.removeAttribute("href");
      replacement.removeAttribute("visibility");
      replacement.setAttribute("width", width);
      replacement.setAttribute("height", height);
      replacement.addEventListener("error", () => replacement.setAttribute("visibility", "hidden"));
      if (row.width) replacement.setAttribute("href", formatUrl("image", { ...getRowKey(row), thumbnail }));
      image.replaceWith(replacement);
    }
    this.#setView({ zoom: 1, x: 0, y: 0 });
    this.showAnalysis({ image_error: row.width ? null : "the file could not be decoded" });
  }

  /** Draw the overlays of `analysis`, a response of the route `mask` or `stroke`. */
  showAnalysis({ regions, outline, geometry, image_error: imageError }) {
    const paths = { regions, outline, border: geometry?.border, hull: geometry?.hull };
    for (const [name, path] of Object.entries(paths))
      this.content.querySelector(`.layer-${name}`).setAttribute("d", path ?? "");
    this.content.querySelector(".layer-geometry").setAttribute("transform", geometry?.transform ?? "");
    setMessage(this.element.querySelector(".stage-message"), imageError && `No image: ${imageError}.`);
  }

  /** Return the position of a pointer event in the mask. */
  toMaskPoint(event) {
    const point = this.#toCanvasPoint(event);
    const { zoom, x, y } = this.#view;
    return [(point.x - x) / zoom, (point.y - y) / zoom];
  }

  /** The number of CSS pixels for each pixel of the mask. */
  get scale() {
    return this.canvas.getScreenCTM().a * this.#view.zoom;
  }

  #toCanvasPoint({ clientX, clientY }) {
    return new DOMPoint(clientX, clientY).matrixTransform(this.canvas.getScreenCTM().inverse());
  }

  #setView({ zoom, x, y }) {
    const clampOffset = (offset, side) => Math.min(0, Math.max(side * (1 - zoom), offset));
    this.#view = { zoom, x: clampOffset(x, this.#size.width), y: clampOffset(y, this.#size.height) };
    this.content.setAttribute("transform", `translate(${this.#view.x} ${this.#view.y}) scale(${zoom})`);
    this.element.classList.toggle("zoomed", zoom > 1);
    this.element.querySelector("[data-zoom=fit]").textContent = zoom > 1 ? `${zoom.toFixed(1)}×` : "Fit";
  }

  /** Multiply the zoom by `factor`, and move what was at `origin` to `target`. */
  #zoomBy(factor, origin, target = origin) {
    const { zoom, x, y } = this.#view;
    const ratio = Math.min(MAX_ZOOM, Math.max(1, zoom * factor)) / zoom;
    this.#setView({ zoom: zoom * ratio, x: target.x - (origin.x - x) * ratio, y: target.y - (origin.y - y) * ratio });
  }

  #handleWheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE);
    this.#zoomBy(2 ** (-pixels / WHEEL_PIXELS_PER_DOUBLING), this.#toCanvasPoint(event));
  }

  #addPointer(event) {
    this.canvas.setPointerCapture(event.pointerId);
    const isDrawing = event.button === 0 && this.isDrawingGesture(event);
    this.#pointers.set(event.pointerId, { point: this.#toCanvasPoint(event), isDrawing });
  }

  /** Pan with one pointer, or pinch with two. */
  #movePointer(event) {
    const pointer = this.#pointers.get(event.pointerId);
    if (!pointer) return;
    const [previous, current] = [pointer.point, this.#toCanvasPoint(event)];
    pointer.point = current;
    const other = [...this.#pointers.values()].find((candidate) => candidate !== pointer)?.point;
    if (other) {
      const measureDistance = (point) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
      const findMidpoint = (point) => ({ x: (point.x + other.x) / 2, y: (point.y + other.y) / 2 });
      this.#zoomBy(measureDistance(current) / measureDistance(previous), findMidpoint(previous), findMidpoint(current));
    } else if (!pointer.isDrawing) {
      this.#zoomBy(1, previous, current);
    }
  }
}

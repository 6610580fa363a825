// Save what is in view as a file that needs no style sheet.
import { download, h, s } from "../dom.js";
import { grow } from "./scene.js";

const COLOURS = ["fill", "stroke"];
const PROPERTIES = ["stroke-width", "stroke-dasharray", "stroke-linecap", "opacity", "paint-order"];
const TEXT_PROPERTIES = ["font-family", "font-size", "font-weight", "text-decoration-line"];
const MOST_NODES = 5000;
const LONGEST_SIDE = 16_000;

/** Turns any CSS colour into #rrggbb, which every SVG reader knows. */
function colourConverter() {
  const pen = /** @type {CanvasRenderingContext2D} */ (h("canvas").getContext("2d", { willReadFrequently: true }));
  const known = new Map([["none", "none"]]);
  return (/** @type {string} */ colour) => {
    if (!known.has(colour)) {
      pen.clearRect(0, 0, 1, 1);
      pen.fillStyle = colour;
      pen.fillRect(0, 0, 1, 1);
      const [red, green, blue, alpha] = pen.getImageData(0, 0, 1, 1).data;
      known.set(colour, alpha ? `#${((1 << 24) | (red << 16) | (green << 8) | blue).toString(16).slice(1)}` : "none");
    }
    return known.get(colour) ?? "none";
  };
}

/** @param {import("./canvas.js").Canvas} canvas */
function toSvg(canvas) {
  const { view, scale, bounds } = canvas.camera;
  if (canvas.scene.nodesIn(view).length > MOST_NODES)
    throw new Error(`The view holds over ${MOST_NODES} nodes, too many for a picture. Zoom in, or collapse layers.`);
  canvas.draw({ asVectors: true });
  const copy = /** @type {SVGSVGElement} */ (canvas.svg.cloneNode(true));
  const [copies, convert] = [copy.querySelectorAll("*"), colourConverter()];
  canvas.svg.querySelectorAll("*").forEach((element, index) => {
    const [style, twin] = [getComputedStyle(element), copies[index]];
    if (style.display === "none" || element.matches(".reach")) return twin.remove();
    // XML has no way to write most control characters.
    if (element.matches("title")) return twin.remove();
    for (const name of twin.getAttributeNames()) if (/^(data-|class|style)/.test(name)) twin.removeAttribute(name);
    if (element.matches("g")) return void (style.opacity !== "1" && twin.setAttribute("opacity", style.opacity));
    for (const name of COLOURS) twin.setAttribute(name, convert(style.getPropertyValue(name)));
    for (const name of [...PROPERTIES, ...(element.matches("text") ? TEXT_PROPERTIES : [])])
      twin.setAttribute(name, style.getPropertyValue(name));
  });
  canvas.draw();

  const whole = grow(bounds, 120);
  const [left, top] = [Math.max(view.x, whole.x), Math.max(view.y, whole.y)];
  const width = Math.ceil(Math.min(view.x + view.w, whole.x + whole.w) - left);
  const height = Math.ceil(Math.min(view.y + view.h, whole.y + whole.h) - top);
  const picture = s(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}` },
    s("rect", { width, height, fill: convert(getComputedStyle(canvas.surface).backgroundColor) }),
    s("g", { transform: `translate(${view.x - left} ${view.y - top}) scale(${1 / scale})` }, [...copy.children]),
  );
  return { width, height, blob: new Blob([new XMLSerializer().serializeToString(picture)], { type: "image/svg+xml" }) };
}

/**
 * @param {import("./canvas.js").Canvas} canvas
 * @param {string} stem
 * @param {"svg" | "png"} format
 */
export async function saveView(canvas, stem, format) {
  const { width, height, blob } = toSvg(canvas);
  if (format === "svg") return download(blob, `${stem}.svg`);
  const image = h("img", { src: URL.createObjectURL(blob) });
  await image.decode().finally(() => URL.revokeObjectURL(image.src));
  const ratio = Math.min(2, LONGEST_SIDE / Math.max(width, height));
  const bitmap = h("canvas", { width: Math.ceil(width * ratio), height: Math.ceil(height * ratio) });
  bitmap.getContext("2d")?.drawImage(image, 0, 0, bitmap.width, bitmap.height);
  const png = await new Promise((resolve) => bitmap.toBlob(resolve));
  if (!png) throw new Error("The view is too large for a PNG. Zoom in, or save it as SVG.");
  download(png, `${stem}.png`);
}

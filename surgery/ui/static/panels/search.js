// Search by name, op, tensor or shape. The drawn graph answers at once; the kernel adds what is inside other nodes.
import { icon } from "../controls.js";
import { count, fill, h, scrollWithin } from "../dom.js";
import { nameOf } from "../graph/scene.js";
import { tail } from "./proposals.js";

/** @import { App } from "../app.js" */
/** @typedef {{kind: string, title: string, name: string, note: string, rank: number, go: () => unknown}} Hit */

const MOST_SHOWN = 60;

/**
 * Shapes compare as x-separated sizes however they are written: 1x3x224, [1, 3, 224] or 1×3×224.
 * @param {string} text
 */
function dims(text) {
  return `x${text.replace(/^\w*\[|\]$/g, "").replace(/\s*[,×]\s*/g, "x")}x`;
}

/**
 * @param {App} app
 * @param {string} query
 */
function find(app, query) {
  const needle = query.toLowerCase();
  const shape = /[\d?,×]/.test(needle) ? dims(needle) : null;
  const has = (/** @type {string} */ text) => text.toLowerCase().includes(needle);
  const is = (/** @type {string} */ text) => text.toLowerCase() === needle;
  /** @type {Hit[]} */
  const hits = [];
  const seen = new Set();
  for (const { data } of app.scene.nodes.values()) {
    const { id, title, kind, tensor, op = title, ins = [], outs = [] } = data;
    const name = nameOf(data);
    const isFound = has(op) || has(name);
    if (isFound) {
      const rank = is(name) ? 0 : is(op) ? 1 : has(op) ? 2 : 3;
      hits.push({
        kind,
        title: tensor === undefined ? title : kind,
        name,
        note: "",
        rank,
        go: () => app.chooseNode(id),
      });
    }
    for (const [, tensorName, type, constant] of [...outs, ...ins.filter((port) => port[3] !== undefined)]) {
      const fits = shape !== null && dims(type.toLowerCase()).includes(shape);
      if (seen.has(tensorName) || !(fits || is(tensorName) || (has(tensorName) && !isFound))) continue;
      seen.add(tensorName);
      const rank = is(tensorName) ? 0.5 : fits ? 2.5 : 4;
      const what = constant === undefined ? "tensor" : "weight";
      hits.push({
        kind: "outer",
        title: what,
        name: tensorName,
        note: type,
        rank,
        go: () => app.chooseTensor(tensorName),
      });
    }
  }
  return hits.sort((a, b) => a.rank - b.rank);
}

/** @param {App} app */
export function searchBox(app) {
  /** @type {Hit[]} */
  let hits = [];
  let active = 0;
  const results = h("div", { class: "results", role: "listbox", "aria-label": "Search results", hidden: true });
  const input = h("input", {
    type: "text",
    role: "combobox",
    placeholder: "Search",
    title: "A name, op, tensor or shape (/)",
    spellcheck: "false",
    "aria-label": "Search",
    "aria-expanded": false,
  });

  const setOpen = (/** @type {boolean} */ isOpen) => {
    results.hidden = !isOpen;
    input.ariaExpanded = String(isOpen);
  };
  const go = (/** @type {Hit | undefined} */ hit) => {
    app.root.focus({ preventScroll: true });
    hit?.go();
  };
  const draw = () => {
    const rows = hits
      .slice(0, MOST_SHOWN)
      .map((hit, at) =>
        h(
          "div",
          { class: "result", role: "option", "aria-selected": at === active, onclick: () => go(hit) },
          h("span", { class: `chip kind-${hit.kind}` }, hit.title),
          tail(hit.name),
          h("span", { class: "muted type" }, hit.note),
        ),
      );
    const total = hits.length ? count(hits.length, "result") : "Nothing has this name, op or shape";
    fill(
      results,
      rows,
      h("div", { class: "total" }, total, hits.length > MOST_SHOWN && `; the first ${MOST_SHOWN} are listed`),
    );
    setOpen(input.value.trim() !== "" && document.activeElement === input);
    if (rows[active]) scrollWithin(results, rows[active]);
  };
  const search = async () => {
    const query = input.value.trim();
    [hits, active] = [query ? find(app, query) : [], 0];
    draw();
    /** @type {{id: string, op: string, kind: string, where: string}[]} */
    const hidden = query ? await app.kernel.request("search", { query }).catch(() => []) : [];
    if (query !== input.value.trim() || !hidden.length) return;
    const elsewhere = hidden.map(({ id, op, kind, where }) => ({
      kind,
      title: op,
      name: id,
      note: where,
      rank: 5,
      go: () => app.chooseNode(id),
    }));
    hits = [...hits.filter(({ rank }) => rank < 5), ...elsewhere];
    draw();
  };

  input.addEventListener("input", search);
  input.addEventListener("focus", () => (input.select(), search()));
  input.addEventListener("blur", () => setOpen(false));
  results.addEventListener("mousedown", (event) => (event.preventDefault(), event.stopPropagation()));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    const shown = Math.min(hits.length, MOST_SHOWN) || 1;
    if (event.key === "Enter") go(hits[active]);
    else if (event.key === "Escape") go(undefined);
    else if (event.key === "ArrowDown") active = (active + 1) % shown;
    else if (event.key === "ArrowUp") active = (active + shown - 1) % shown;
    else return;
    event.preventDefault();
    event.stopPropagation();
    draw();
  });
  return h("div", { class: "search" }, h("label", { class: "island" }, icon("search"), input), results);
}

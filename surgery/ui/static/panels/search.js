// Search by name, op, tensor or shape. The drawn graph answers at once; the kernel adds what is inside other nodes.
import { icon, link, tail } from "../controls.js";
import { count, fill, h, hasFocus, scrollWithin } from "../dom.js";
import { nameOf } from "../graph/scene.js";

/** @import { App } from "../app.js" */
/** @typedef {{kind: string, title: string, name: string, note: string, rank: number, go: () => unknown}} Hit */

/** @typedef {{kind: string, title: string, name: string, note: string, isTensor: boolean, node: string, trail: [string, string][]}} Hidden */

const PAGE = 60;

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

/**
 * A match that the kernel found in another graph, a function or a collapsed layer.
 * @param {App} app
 * @param {Hidden} match
 * @returns {Hit}
 */
function hiddenHit(app, { kind, title, name, note, isTensor, node, trail }) {
  const go = async () => {
    const place = { graphs: trail.map(([opened]) => opened), parts: trail.map(([, part]) => part), node };
    if (await app.act("go_to", place, "Opening")) await (isTensor ? app.chooseTensor(name) : app.chooseNode(node));
  };
  return { kind, title, name, note, rank: 5, go };
}

/** @param {App} app */
export function searchBox(app) {
  /** @type {Hit[]} */
  let hits = [];
  let [active, limit, total, searches] = [0, PAGE, 0, 0];
  let isComplete = true;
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
      .slice(0, limit)
      .map((hit, at) =>
        h(
          "div",
          { class: "result", role: "option", "aria-selected": at === active, onclick: () => go(hit) },
          h("span", { class: `chip kind-${hit.kind}` }, hit.title),
          tail(hit.name),
          h("span", { class: "muted type" }, hit.note),
        ),
      );
    const none = isComplete ? "Nothing has this name, op or shape" : "Searching…";
    const more = total > rows.length && [`; the first ${rows.length} are listed. `, link("Show more", showMore)];
    fill(results, rows, h("div", { class: "total" }, total ? count(total, "result") : none, more));
    setOpen(input.value.trim() !== "" && hasFocus(input));
    if (rows[active]) scrollWithin(results, rows[active]);
  };
  const look = async () => {
    const [query, turn] = [input.value.trim(), ++searches];
    const drawn = query ? find(app, query) : [];
    [hits, total, isComplete] = [drawn, drawn.length, !query];
    draw();
    if (!query) return;
    /** @type {{hits: Hidden[], total: number}} */
    const hidden = await app.kernel.request("search", { query, most: limit }).catch(() => ({ hits: [], total: 0 }));
    if (turn !== searches) return;
    hits = [...drawn, ...hidden.hits.map((match) => hiddenHit(app, match))];
    [total, isComplete] = [drawn.length + hidden.total, true];
    draw();
  };
  const search = () => (([active, limit] = [0, PAGE]), look());
  const showMore = () => (([active, limit] = [limit, limit + PAGE]), look());

  input.addEventListener("input", search);
  input.addEventListener("focus", () => (input.select(), search()));
  input.addEventListener("blur", () => setOpen(false));
  results.addEventListener("mousedown", (event) => (event.preventDefault(), event.stopPropagation()));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    const shown = Math.min(hits.length, limit) || 1;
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

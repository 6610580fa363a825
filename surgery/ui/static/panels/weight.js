// A weight's values, a page at a time, and as a file.
import { actions, button, iconButton, table } from "../controls.js";
import { enable, fill, h } from "../dom.js";
import { openDialog, refusal } from "./dialog.js";
import { downloader } from "./downloads.js";

/** @import { App } from "../app.js" */
/** @typedef {Table & {at: number[], size: number[], step: number[], cell: number[] | null}} Page */

/** @type {[import("../controls.js").IconName, string, number, number][]} The icon, the label, the axis and the way. */
const MOVES = [
  ["up", "Previous rows", 0, -1],
  ["down", "Next rows", 0, 1],
  ["back", "Previous columns", 1, -1],
  ["chevron", "Next columns", 1, 1],
];

/**
 * @param {Page} page
 * @param {number} axis
 */
function extent({ at, size, step }, axis) {
  const numbers = [at[axis], Math.min(at[axis] + step[axis], size[axis]) - 1, size[axis]];
  const [first, last, all] = numbers.map((number) => number.toLocaleString("en"));
  return `${first} to ${last} of ${all}`;
}

/**
 * @param {App} app
 * @param {string} name
 */
function browse(app, name) {
  const dialog = openDialog(app, name, { wide: true });
  const [grid, place, reason] = [h("div", { class: "grid code" }), h("span", {}), h("div", {})];
  /** @type {Page | null} */
  let shown = null;
  let newest = 0;
  /** @type {(row: number, column: number, index?: string) => Promise<void>} */
  const turnTo = async (row, column, index = "") => {
    const turn = ++newest;
    try {
      /** @type {Page} */
      const page = await app.kernel.request("weight_page", { name, row, column, index });
      if (turn !== newest) return;
      const cells = table((shown = page));
      if (page.cell)
        cells.rows[1 + page.cell[0] - page.at[0]].cells[1 + page.cell[1] - page.at[1]].classList.add("found");
      fill(grid, cells);
      fill(place, page.rows.length > 0 && `Rows ${extent(page, 0)}, columns ${extent(page, 1)}`);
      fill(reason);
      MOVES.forEach(([, , axis, way], at) => {
        const next = page.at[axis] + way * page.step[axis];
        enable(moves[at], next >= 0 && next < page.size[axis]);
      });
    } catch (error) {
      fill(reason, refusal(error));
    }
  };
  const moves = MOVES.map(([icon, label, axis, way]) =>
    iconButton(icon, label, () => {
      if (!shown) return;
      const [row, column] = shown.at.with(axis, shown.at[axis] + way * shown.step[axis]);
      turnTo(row, column);
    }),
  );
  /** @type {HTMLInputElement} */
  const index = h("input", {
    type: "text",
    placeholder: "Go to, as in 5, 2",
    "aria-label": "Go to an index",
    onkeydown: (event) => event.key === "Enter" && turnTo(0, 0, index.value),
  });
  dialog.show([h("div", { class: "pager" }, moves, place, index), reason, grid], button("Done", dialog.close));
  turnTo(0, 0);
}

/**
 * @param {App} app
 * @param {string} name
 */
export function weightTools(app, name) {
  const { control, status } = downloader(app, { label: "Save as .npy" }, () =>
    app.kernel.request("save_weight", { name }),
  );
  const reader = button("All values…", () => browse(app, name), { style: "small", name: "All values" });
  return h("div", { class: "weight-tools" }, actions(reader, control), status);
}

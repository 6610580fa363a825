// The small parts that the panels are made of.
import { h, s } from "./dom.js";

const ICONS = {
  back: "M10 3 5 8l5 5",
  check: "m3 8.5 3.2 3.2L13 4.8",
  chevron: "m6 4 4 4-4 4",
  close: "m4 4 8 8M12 4l-8 8",
  diff: "M8 2v7M4.5 5.5h7M4.5 13h7",
  down: "M8 3v10M4 9l4 4 4-4",
  download: "M8 2.5V10M5 7.2l3 3 3-3M3 9.5V13h10V9.5",
  export: "M8 10V2.5M5 5.2l3-3 3 3M3 9.5V13h10V9.5",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  fold: "M8 2 2 5l6 3 6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  folder: "M2 3.5h4.2l1.5 1.8H14v7.5H2z",
  full: "M9.5 2.5h4v4M13.5 2.5 9.3 6.7M6.5 13.5h-4v-4M2.5 13.5l4.2-4.2",
  help: "M5.7 5.8a2.3 2.3 0 1 1 3.4 2C8.4 8.2 8 8.7 8 9.6M8 12.4v.1",
  image: "M2.5 3h11v10h-11zM2.5 11l3.5-3.5 3 3 1.5-1.5 3 3M10.5 6v.1",
  info: "M8 1.8a6.2 6.2 0 1 0 0 12.4A6.2 6.2 0 0 0 8 1.8M8 7.5V11M8 5v.1",
  minus: "M3.5 8h9",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  pencil: "m10.6 2.7 2.7 2.7-7.6 7.6-3.2.5.5-3.2zM9.2 4.1l2.7 2.7",
  play: "M4.5 3v10l8-5z",
  plus: "M3.5 8h9M8 3.5v9",
  redo: "m10.5 3 3 3-3 3M13.5 6H6a3.5 3.5 0 0 0 0 7h3",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.4 10.4l3.3 3.3",
  sliders: "M2.5 5h11M2.5 11h11M6 3v4M10 9v4",
  target: "M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8M8 1.5V4M8 12v2.5M1.5 8H4M12 8h2.5",
  undo: "m5.5 3-3 3 3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
  up: "M8 13V3M4 7l4-4 4 4",
  warning: "M8 2.2 1.8 13.2h12.4zM8 6.5v3M8 11.4v.1",
};

/** @typedef {keyof typeof ICONS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return s(
    "svg",
    { class: `icon icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": true },
    s("path", { d: ICONS[name] }),
  );
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {{icon?: IconName, style?: string, name?: string, hint?: string, disabled?: boolean, once?: boolean}} options
 *   `once` ignores the second click of a double click, which would land on the next thing to decide.
 */
export function button(label, onclick, options = {}) {
  return h(
    "button",
    {
      type: "button",
      class: `button ${options.style ?? ""}`,
      "aria-label": options.name ?? label,
      title: options.hint ?? options.name,
      disabled: options.disabled,
      onclick: (event) => (options.once && event.detail > 1 ? null : onclick(event)),
    },
    options.icon && icon(options.icon),
    label && h("span", { class: "label" }, label),
  );
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 * @param {string} [key] the keyboard shortcut
 */
export function iconButton(name, label, onclick, key) {
  return button("", onclick, { icon: name, style: "quiet square", name: label, hint: key && `${label} (${key})` });
}

/**
 * @param {string} text
 * @param {() => unknown} onclick
 */
export function link(text, onclick) {
  return h("button", { type: "button", class: "link", onclick }, text);
}

/**
 * @param {string} name
 * @param {(string | number | [string, string])[]} options values, or pairs of value and label
 * @param {string | number} value
 * @param {(value: string) => unknown} [onchange]
 */
export function choice(name, options, value, onchange) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [String(option), String(option)]));
  return h(
    "select",
    { "aria-label": name, onchange: (event) => onchange?.(event.target.value) },
    pairs.map(([key, label]) => h("option", { value: key, selected: key === String(value) }, label)),
  );
}

/**
 * @param {string} title
 * @param {...import("./dom.js").Child} children
 */
export function section(title, ...children) {
  return h("section", { class: "section" }, h("h4", {}, title), ...children);
}

/** @param {import("./dom.js").Leaf[][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    { class: "facts" },
    pairs.map(([key, value]) => [h("dt", {}, key), h("dd", {}, value)]),
  );
}

/** @param {Table} data */
export function table(data) {
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h(
    "table",
    { class: "table" },
    h("thead", {}, row("th", data.head)),
    h(
      "tbody",
      {},
      data.rows.map((cells) => row("td", cells)),
    ),
  );
}

/**
 * A boxed message, whose icon says what its colour says.
 * @param {string} tone "pass", "fail", "warning", "held" or "note"; any other verdict is a warning
 * @param {import("./dom.js").Child} title
 * @param {...import("./dom.js").Child} body
 */
export function callout(tone, title, ...body) {
  /** @type {Record<string, IconName>} */
  const icons = { pass: "check", fail: "close", held: "pause", note: "info" };
  return h(
    "div",
    { class: `callout ${tone in icons ? tone : "warning"}` },
    icon(icons[tone] ?? "warning"),
    h("div", {}, title && h("strong", {}, title), ...body),
  );
}

/** @param {string} text */
export function waiting(text) {
  return h("div", { class: "callout note" }, h("span", { class: "spinner" }), h("div", { class: "muted" }, text));
}

/** @param {string} word */
export function capital(word) {
  return word.charAt(0).toUpperCase() + word.slice(1);
}

/**
 * A name that loses its start, not its end, when there is no room.
 * @param {string} text
 */
export function tail(text) {
  return h("span", { class: "tail", title: text }, h("bdi", {}, text));
}

/** @param {...import("./dom.js").Leaf} buttons */
export function actions(...buttons) {
  return h("div", { class: "actions" }, buttons);
}

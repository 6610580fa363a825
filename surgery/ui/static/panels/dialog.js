// Dialogs that cover one workbench, and leave the rest of the notebook usable.
import { button, callout, choice, iconButton } from "../controls.js";
import { enable, fill, focusedElement, h, hasFocus, scrollWithin } from "../dom.js";
import { sentence } from "../notices.js";

/** @import { App } from "../app.js" */
/** @import { Child } from "../dom.js" */

/** @type {WeakMap<Element, {close: () => void, focus: () => void}>} The dialog that each veil holds. */
const dialogs = new WeakMap();

/** @param {App} app */
export function topDialog(app) {
  return [...app.root.children].map((child) => dialogs.get(child)).findLast(Boolean);
}

/**
 * Put all that the newest dialog covers out of reach. Dialogs may close in any order.
 * @param {App} app
 */
function restack(app) {
  const layers = /** @type {HTMLElement[]} */ ([...app.root.children]);
  const top = layers.findLastIndex((layer) => dialogs.has(layer));
  layers.forEach((layer, at) => Object.assign(layer, { inert: at < top, ariaHidden: at < top ? "true" : null }));
}

/**
 * A long form would hide it below its last field.
 * @param {Element} body of a dialog
 */
function revealRefusal(body) {
  const reason = body.querySelector("[role=alert] > *");
  if (reason) scrollWithin(body, reason);
}

/**
 * @param {App} app
 * @param {string} title
 * @param {{wide?: boolean, onClose?: () => void}} options
 */
export function openDialog(app, title, { wide = false, onClose } = {}) {
  const opener = focusedElement(app.root);
  const [body, footer] = [h("div", { class: "dialog-body" }), h("div", { class: "dialog-footer" })];
  const close = () => {
    if (!veil.isConnected) return;
    const hadFocus = hasFocus(veil);
    veil.remove();
    restack(app);
    const isUsable = opener instanceof HTMLElement && app.root.contains(opener);
    if (hadFocus) (isUsable ? opener : app.root).focus({ preventScroll: true });
    onClose?.();
  };
  const dialog = h(
    "div",
    {
      class: `dialog ${wide ? "wide" : ""}`,
      role: "dialog",
      tabindex: -1,
      "aria-label": title,
      onkeydown(/** @type {KeyboardEvent} */ event) {
        const primary = footer.querySelector("button.primary");
        if (event.key === "Escape") close();
        else if (event.key === "Enter" && event.target instanceof HTMLInputElement && primary instanceof HTMLElement)
          primary.click();
        else return;
        event.preventDefault();
        event.stopPropagation();
      },
    },
    h("div", { class: "dialog-head" }, h("h3", {}, title), iconButton("close", "Close dialog", close)),
    body,
    footer,
  );
  const veil = h("div", { class: "veil" }, dialog);
  const focus = () => dialog.focus({ preventScroll: true });
  dialogs.set(veil, { close, focus });
  app.root.append(veil);
  focus();
  restack(app);

  return {
    close,
    veil,
    isOpen: () => veil.isConnected,
    /**
     * @param {Child} content
     * @param {Child} [buttons]
     */
    show(content, buttons) {
      const hadFocus = hasFocus(veil);
      fill(body, content);
      fill(footer, buttons);
      const first =
        body.querySelector(":is(input, select, textarea):not([hidden])") ?? footer.querySelector(".primary") ?? dialog;
      if (hadFocus && first instanceof HTMLElement) first.focus({ preventScroll: true });
      revealRefusal(body);
    },
  };
}

/**
 * @param {App} app
 * @param {string} title
 * @param {Child} content
 * @param {string} yes
 * @param {"primary" | "danger"} style of the button that agrees
 * @returns {Promise<boolean>}
 */
export function confirmation(app, title, content, yes, style = "primary") {
  return new Promise((resolve) => {
    const dialog = openDialog(app, title, { onClose: () => resolve(false) });
    const agree = () => (resolve(true), dialog.close());
    dialog.show(content, [button("Cancel", dialog.close), button(yes, agree, { style })]);
  });
}

/**
 * Why the last try was refused, if it was.
 * @param {unknown} [error]
 */
export function refusal(error) {
  return h("div", { role: "alert" }, error !== undefined && callout("fail", null, sentence(error)));
}

/**
 * @typedef {object} Field
 * @property {string} name
 * @property {string} label
 * @property {string | number | boolean} [value] a boolean makes it a checkbox
 * @property {(string | number | [string, string])[]} [options] makes it a menu
 * @property {string[]} [suggestions]
 * @property {string} [hint]
 * @property {number} [lines]
 * @property {"whole" | "half" | "third"} [width] of a row. A menu takes half unless it says otherwise.
 * @property {Record<string, Record<string, string>>} [presets] for a menu: what each choice fills in, by field
 * @property {(values: Record<string, any>) => boolean} [when] whether it applies. If not, it is hidden and has no value.
 */

/** @param {Field[]} fields */
export function fieldset(fields) {
  const controls = fields.map(({ label, value = "", options, lines }) => {
    if (typeof value === "boolean") return h("input", { type: "checkbox", checked: value, "aria-label": label });
    if (options) return choice(label, options, value);
    if (lines) return h("textarea", { rows: lines, spellcheck: "false", "aria-label": label }, value);
    return h("input", { type: "text", value, spellcheck: "false", autocomplete: "off", "aria-label": label });
  });
  const rows = fields.map(({ label, value, hint, suggestions, options, width }, at) => {
    const list =
      suggestions &&
      h(
        "datalist",
        { id: `surgery-${Math.random().toString(36).slice(2)}` },
        suggestions.map((text) => h("option", { value: text })),
      );
    if (list) controls[at].setAttribute("list", list.id);
    const style = typeof value === "boolean" ? "field check" : `field ${width ?? (options ? "half" : "whole")}`;
    return h("label", { class: style }, h("span", {}, label), controls[at], list, hint && h("small", {}, hint));
  });
  fields.forEach(({ presets }, at) => {
    if (!presets) return;
    const [menu, names] = [controls[at], Object.keys(Object.values(presets)[0])];
    for (const name of names) {
      const control = controls[fields.findIndex((field) => field.name === name)];
      menu.addEventListener("change", () => (control.value = presets[menu.value]?.[name] ?? control.value));
      control.addEventListener("input", () => (menu.value = ""));
    }
  });
  const valueOf = (/** @type {(typeof controls)[number]} */ control) =>
    control instanceof HTMLInputElement && control.type === "checkbox" ? control.checked : control.value;
  const entries = () => fields.map(({ name }, at) => [name, valueOf(controls[at])]);
  const hideTheRest = () =>
    fields.forEach(({ when }, at) => (rows[at].hidden = when?.(Object.fromEntries(entries())) === false));
  hideTheRest();
  return {
    element: h("div", { class: "fields", onchange: hideTheRest }, rows),
    controls,
    /** @returns {Record<string, any>} */
    values: () => Object.fromEntries(entries().filter((_, at) => !rows[at].hidden)),
  };
}

/**
 * A form that stays open, with the reason, when the kernel refuses it.
 * @param {App} app
 * @param {{title: string, note?: string, fields: Field[], submit: string, run: (values: Record<string, any>) => Promise<unknown>}} form
 */
export function openForm(app, { title, note, fields, submit, run }) {
  const dialog = openDialog(app, title);
  const inputs = fieldset(fields);
  let reason = refusal();
  const explain = (/** @type {unknown} */ error = undefined) => reason.replaceWith((reason = refusal(error)));
  const send = async () => {
    enable(confirm, false);
    explain();
    try {
      await run(inputs.values());
      app.notices.clearError();
      dialog.close();
    } catch (error) {
      if (!dialog.isOpen()) return app.notices.error(error);
      explain(error);
      revealRefusal(/** @type {Element} */ (reason.parentElement));
      enable(confirm, true);
    }
  };
  const confirm = button(submit, send, { style: "primary" });
  dialog.show(
    [note && h("p", { class: "muted" }, note), inputs.element, reason],
    [button("Cancel", dialog.close), confirm],
  );
  return inputs;
}

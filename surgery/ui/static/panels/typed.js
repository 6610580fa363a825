// What is typed into the edit forms, read as names, values and attributes.

/** @import { App } from "../app.js" */

/** @param {string} text */
export const lines = (text) => text.split("\n").filter((line) => line.trim());

/** Stands for an optional input that is left out, as does a blank line before another input. */
export const NO_INPUT = "(none)";

/**
 * Tensors' names, one a line. Spaces around one are dropped, unless the tensor really has them.
 * @param {App} app
 * @param {string} text
 */
export const tensorNames = (app, text) => lines(text).map((line) => (app.scene.tensor(line).port ? line : line.trim()));

/** @param {string} text lines of name=value */
export function attributes(text) {
  return Object.fromEntries(
    lines(text).map((line) => {
      const at = line.indexOf("=");
      if (at < 0) throw new Error(`"${line}" is not an attribute. Write it as name=value.`);
      return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
    }),
  );
}

/** @param {string} line such as `mask: [1, 128]`, whose name may hold colons too */
export function namedShape(line) {
  const at = line.lastIndexOf(":");
  if (at < 0) throw new Error(`"${line}" does not give an input's shape. Write it as name: [1, 128].`);
  return [line.slice(0, at).trim(), line.slice(at + 1)];
}

/**
 * A number or a list where the text is one, and otherwise the text: a tensor's name or a file.
 * @param {string} text
 */
export function literal(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text.trim();
  }
}

/**
 * A node's inputs, one a line, each in its own slot. Exporters do name tensors 123, so a tensor wins over a number.
 * @param {App} app
 * @param {string} text
 */
export function operandsIn(app, text) {
  const slots = text.trim() ? text.replace(/\n\s*$/, "").split("\n") : [];
  return slots.map((line) => {
    const name = [line, line.trim()].find((spelling) => app.scene.tensor(spelling).port);
    return name ?? (line.trim() === NO_INPUT ? "" : literal(line));
  });
}

/** @param {string} text lines such as `logits -> scores` */
export function links(text) {
  /** @type {Map<string, string[]>} */
  const fed = new Map();
  for (const line of lines(text)) {
    const [from, to, ...more] = line.split(/->|→/).map((name) => name.trim());
    if (!from || !to || more.length) throw new Error(`"${line}" is not a link. Write it as output -> input.`);
    fed.set(from, [...(fed.get(from) ?? []), to]);
  }
  return fed.size ? Object.fromEntries(fed) : null;
}

/**
 * The fields that were filled in, as keyword arguments.
 * @param {Record<string, any>} values
 * @returns {Record<string, any>}
 */
export function filledIn(values) {
  const trimmed = Object.entries(values).map(([name, value]) => [name, value.trim?.() ?? value]);
  return Object.fromEntries(trimmed.filter(([, value]) => value !== ""));
}

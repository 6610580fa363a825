// Find all like this: selected nodes become a rule, whose matches are proposals like any other.
import { button } from "../controls.js";
import { count, h } from "../dom.js";
import { openForm } from "./dialog.js";
import { showCode } from "./recipe.js";

/** @import { App } from "../app.js" */

/**
 * @param {App} app
 * @param {string[]} nodes
 */
export function findAllButton(app, nodes) {
  const { view, comparing } = app.state;
  if (view.diff || view.inFunction || comparing) return null;
  const open = () =>
    openForm(app, {
      title: "Find all like this",
      note: "These nodes, and every other place with their structure, are proposed as one function. Nothing changes until you approve.",
      fields: [{ name: "name", label: "Function name", hint: "Letters, digits and underscores, as in GatedBlock" }],
      submit: "Find",
      async run({ name }) {
        /** @type {string[]} */
        const ids = await app.kernel.request("rule_from", { nodes, name }, { label: "Searching" });
        if (ids.length) app.choose(ids[0]);
        const found = ids.length === 1 ? "no other place" : `${count(ids.length, "place")} in all`;
        app.notices.say(`${name.trim()}: found ${found}`);
      },
    });
  return button("Find all like this…", open, { icon: "search", style: "small", name: "Find all like this" });
}

/**
 * For a rule that was made from nodes, the way to its Python.
 * @param {App} app
 * @param {string} rule
 */
export function copyAsRule(app, rule) {
  const show = async () => {
    const answer = await app.act("rule_source", { name: rule }, "Writing the rule");
    if (answer) showCode(app, { title: `${rule} as a rule`, noun: "rule", file: `${rule}.py`, text: answer.result });
  };
  return app.state.taught.includes(rule) && h("p", {}, button("Copy as rule", show, { style: "small" }));
}

// The decisions of a review, shared by the buttons and the keys.
import { count, h } from "./dom.js";
import { confirmation } from "./panels/dialog.js";
import { describe, lossList } from "./panels/losses.js";

/** @import { App } from "./app.js" */

/**
 * @param {App} app
 * @param {Proposal} proposal
 */
export async function takeRejectionBack(app, proposal) {
  if (await app.decide(proposal.id, "restore", { id: proposal.id }, "Restore"))
    app.notices.say(`Took back the rejection of ${describe(proposal)}`);
}

/**
 * @param {App} app
 * @param {"approve" | "reject" | "restore"} action
 */
export async function decideCurrent(app, action) {
  const proposal = app.decidable;
  if (!proposal || proposal.rejected !== (action === "restore")) return;
  const [label, done] = {
    approve: ["Approve", "Approved"],
    reject: ["Reject", "Rejected"],
    restore: ["Restore", "Took back the rejection of"],
  }[action];
  if (!(await app.decide(proposal.id, action, { id: proposal.id }, label))) return;
  app.inspect(null);
  // An approval leaves the view on its result. A rejection has none to show.
  if (action === "reject" && app.currentId) app.choose(app.currentId);
  app.notices.say(`${done} ${describe(proposal)}`);
}

/**
 * @param {App} app
 * @param {string | null} rule
 */
export async function approveAll(app, rule) {
  const answer = await app.decide(`all ${rule}`, "approve_all", { rule }, "Approving");
  if (!answer) return;
  /** @type {{approved: number, heldBack: string[], failed: string[]}} */
  const { approved, heldBack, failed } = answer.result;
  const parts = [
    `Approved ${count(approved, "proposal")}`,
    heldBack.length && `held back ${heldBack.length} that would rewrite what you rejected`,
    failed.length && `left out ${failed.length} whose rule has failed a check`,
  ];
  const [first] = [...failed, ...heldBack];
  const text = parts.filter(Boolean).join(", and ");
  app.notices.say(text, first ? ["Show", () => app.choose(first)] : undefined, failed.length ? "warning" : "check");
}

/**
 * Undo or redo what the button names. The view stays where it is.
 * @param {App} app
 * @param {"undo" | "redo"} action
 */
export async function travel(app, action) {
  const expected = app.state[action];
  if (expected === null) return;
  const answer = await app.decide(action, action, { expected }, action === "undo" ? "Undo" : "Redo");
  if (!answer) return;
  const { words, proposal } = answer.result;
  app.notices.say(`${action === "undo" ? "Undid" : "Redid"} ${words}`);
  if (app.tab === "Proposals" && app.openProposals.some(({ id }) => id === proposal))
    app.choose(proposal, { reveal: false });
}

/**
 * Make a change, but first ask if steps would be lost by it. Gives how many were, or null if nothing changed.
 * @param {App} app
 * @param {[string, string, object, string]} request the arguments of `app.decide`
 * @param {{title: string, cost: (steps: number) => string, yes: string}} question
 */
async function decideWithConsent(app, [key, action, args, label], { title, cost, yes }) {
  /** @type {import("./panels/losses.js").Losses} */
  let agreed = { lost: [], dropping: "" };
  // The kernel asks again if a cell has changed the history while the question was open.
  for (;;) {
    const answer = await app.decide(key, action, { ...args, dropping: agreed.dropping }, label);
    if (!answer) return null;
    if (!answer.result) return agreed.lost.length;
    agreed = answer.result;
    if (!(await confirmation(app, title, [h("p", {}, cost(agreed.lost.length)), lossList(agreed.lost)], yes)))
      return null;
  }
}

/**
 * Take back one step, wherever in the history it is.
 * @param {App} app
 * @param {{id: string, title: string, detail: string}} step
 */
export async function undoStep(app, step) {
  const lost = await decideWithConsent(app, [step.id, "undo_step", { id: step.id }, "Undo"], {
    title: "Other steps depend on this one",
    cost: (steps) => `Taking back ${describe(step)} also takes back ${count(steps, "later step")} built on it:`,
    yes: "Take them all back",
  });
  if (lost !== null) app.notices.say(`Took back ${describe(step)}${lost ? ` and ${count(lost, "later step")}` : ""}`);
}

/**
 * @param {App} app
 * @param {1 | -1} by
 */
export function stepThrough(app, by) {
  const { findings } = app;
  if (!findings.length) return;
  const at = findings.findIndex(({ id }) => id === app.currentId);
  app.choose(findings[at < 0 ? 0 : (at + by + findings.length) % findings.length].id);
}

/**
 * @param {App} app
 * @param {number} opset
 */
export function setOpset(app, opset) {
  return setOption(app, "opset", opset);
}

/**
 * @param {App} app
 * @param {"opset" | "target" | "strategy"} name
 * @param {string | number} value
 */
export async function setOption(app, name, value) {
  const lost = await decideWithConsent(app, [name, "set_option", { name, value }, `Changing the ${name}`], {
    title: `Change the ${name} to ${value}?`,
    cost: (steps) => `${count(steps, "step")} cannot be made with that ${name}, and would be dropped:`,
    yes: "Change it",
  });
  if (lost === null) return;
  const dropped = lost ? `. Dropped ${count(lost, "step")}, which Undo brings back.` : "";
  app.notices.say(`The ${name} is now ${value}${dropped}`);
}

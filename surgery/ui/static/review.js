// The decisions of a review, shared by the buttons and the keys.
import { count, h } from "./dom.js";
import { confirmation } from "./panels/dialog.js";

/** @import { App } from "./app.js" */

/** @param {{title: string, detail: string}} subject */
const describe = ({ title, detail }) => (detail ? `${title} (${detail})` : title);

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
  const proposal = app.current;
  if (!proposal || !("parts" in proposal) || proposal.rejected !== (action === "restore")) return;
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
  /** @type {{approved: number, heldBack: string[]}} */
  const { approved, heldBack } = answer.result;
  const done = `Approved ${count(approved, "proposal")}`;
  if (!heldBack.length) return app.notices.say(done);
  const text = `${done}, and held back ${heldBack.length} that would rewrite what you rejected`;
  app.notices.say(text, ["Show", () => app.choose(heldBack[0])]);
}

/**
 * @param {App} app
 * @param {"undo" | "redo"} action
 */
export async function travel(app, action) {
  if (app.state[action] === null) return;
  const known = new Set(app.openProposals.map(({ id }) => id));
  const answer = await app.decide(action, action, {}, action === "undo" ? "Undo" : "Redo");
  if (!answer?.result) return;
  app.notices.say(`${action === "undo" ? "Undid" : "Redid"} ${answer.result}`);
  const reopened = app.openProposals.find(({ id }) => !known.has(id));
  if (reopened && action === "undo" && app.tab === "Proposals") app.choose(reopened.id);
}

/**
 * Take back one step, after a warning if others would go with it.
 * @param {App} app
 * @param {Step} step
 */
export async function undoStep(app, step) {
  const answer = await app.decide(step.id, "dependents", { id: step.id }, "Undo");
  if (!answer) return;
  /** @type {Step[]} */
  const dependents = answer.result;
  const warning = [
    h("p", {}, `Taking back ${describe(step)} also takes back ${count(dependents.length, "later step")} built on it:`),
    h(
      "ul",
      {},
      dependents.map((later) => h("li", {}, describe(later))),
    ),
  ];
  if (dependents.length && !(await confirmation(app, "Other steps depend on this one", warning, "Take them all back")))
    return;
  if (await app.decide(step.id, "undo_step", { id: step.id }, "Undo")) app.notices.say(`Took back ${describe(step)}`);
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
export async function setOpset(app, opset) {
  const answer = await app.decide("opset", "set_opset", { opset }, `Converting to opset ${opset}`);
  if (answer) app.notices.say(`Converted to opset ${opset}${dropped(answer.result)}`);
}

/**
 * @param {App} app
 * @param {"target" | "strategy"} option
 * @param {string} value
 */
export async function setOption(app, option, value) {
  const answer = await app.decide(option, `set_${option}`, { [option]: value }, `Changing the ${option}`);
  if (answer) app.notices.say(`The ${option} is now ${value}${dropped(answer.result)}`);
}

/** @param {number} steps */
function dropped(steps) {
  return steps ? `. ${count(steps, "step")} no longer applied. Undo brings back all as it was.` : "";
}

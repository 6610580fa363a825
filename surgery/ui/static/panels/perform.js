// The buttons that make a hand edit, and the questions that the kernel may ask on the way.
import { button } from "../controls.js";
import { undoStep } from "../review.js";
import { openForm } from "./dialog.js";

/** @import { App } from "../app.js" */
/** @import { Field } from "./dialog.js" */
/** @typedef {[string, ...unknown[]]} Call the Editor's method and its arguments */
/** @typedef {{call: Call, keywords: Record<string, any>}} CallWithKeywords */

/**
 * Make an edit. Where the kernel needs to know more, a form asks, and the edit is sent again with the answers.
 * @param {App} app
 * @param {Call} call
 * @param {Record<string, any>} keywords
 */
async function perform(app, call, keywords = {}) {
  const [method, ...args] = call;
  const answer = await app.kernel.request("edit", { call: method, arguments: args, keywords }, { label: "Editing" });
  /** @type {(keyword: string, answers: object) => Promise<void>} */
  const again = (keyword, answers) =>
    perform(app, call, { ...keywords, [keyword]: { ...keywords[keyword], ...answers } });
  if (answer.undecided) return askWhatFollows(app, answer.undecided, (answers) => again("follow", answers));
  if (answer.unranked)
    return askForShape(app, answer.unranked, (shape) => again("shapes", { [answer.unranked]: shape }));
  const [made] = app.scene.find(answer.nodes);
  if (!app.inspected && made) app.inspect({ type: "nodes", ids: [made.data.id] });
  const text = `${answer.title}${answer.detail && `: ${answer.detail}`}${answer.exact ? "" : ". This changes results."}`;
  app.notices.say(text, ["Take it back", () => undoStep(app, answer)]);
}

/**
 * @param {App} app
 * @param {{node: string, op: string, what: string, canFollow: boolean}[]} undecided
 * @param {(answers: Record<string, boolean>) => Promise<void>} send
 */
function askWhatFollows(app, undecided, send) {
  const [follow, keep] = ["Follow the new size", "Keep the number"];
  openForm(app, {
    title: "Do these follow the new size?",
    note: "Each node holds a number that may be the old size, or may only happen to equal it.",
    fields: undecided.map(({ node, op, what, canFollow }) => ({
      name: node,
      label: `${op} ${node}`,
      options: canFollow ? [follow, keep] : [keep],
      hint: `It ${what}.${canFollow ? "" : " To make it follow, replace the node."}`,
    })),
    submit: "Apply",
    run: (values) => send(Object.fromEntries(undecided.map(({ node }) => [node, values[node] === follow]))),
  });
}

/**
 * @param {App} app
 * @param {string} tensor
 * @param {(shape: string) => Promise<void>} send
 */
function askForShape(app, tensor, send) {
  openForm(app, {
    title: "What is its shape?",
    note: `The rank of ${tensor} is known only at run time, and an input or output must state it.`,
    fields: [{ name: "shape", label: "Shape", hint: "Such as batch, ?, 768" }],
    submit: "Apply",
    run: ({ shape }) => send(shape),
  });
}

/**
 * @param {App} app
 * @param {string} label
 * @param {Call} call
 */
export function direct(app, label, call) {
  const run = () => perform(app, call).catch((error) => app.notices.error(error));
  return button(label, run, { style: "small", once: true });
}

/**
 * @param {App} app
 * @param {string} label
 * @param {{note?: string, fields: Field[], onOpen?: (form: ReturnType<typeof openForm>) => void}} form
 * @param {(values: Record<string, any>) => Call | Promise<CallWithKeywords> | CallWithKeywords} toCall
 */
export function asking(app, label, { note, fields, onOpen }, toCall) {
  const open = () => {
    const form = openForm(app, {
      title: label,
      note,
      fields,
      submit: "Apply",
      async run(values) {
        const made = await toCall(values);
        await (Array.isArray(made) ? perform(app, made) : perform(app, made.call, made.keywords));
      },
    });
    onOpen?.(form);
  };
  return button(`${label}…`, open, { style: "small", name: label });
}

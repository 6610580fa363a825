// Opening a model: from the server's folders, from the user's own computer, or from the hub.
import { button, callout, icon, iconButton, link, section } from "../controls.js";
import { count, fill, focusedElement, h, hasFocus } from "../dom.js";
import { dropZone, onDrop } from "../drop.js";
import { bytesSoFar, fileSize, sendFiles } from "../transfer.js";
import { openDialog, refusal } from "./dialog.js";
import { progressBox } from "./progress.js";

/** @import { Kernel } from "../kernel.js" */
/** @import { Child } from "../dom.js" */
/** @import { Upload } from "../transfer.js" */
/** @typedef {{name: string, path: string, size: number | null}} Entry */
/** @typedef {{signal: AbortSignal, ask: (action: string, args?: object) => Promise<any>, show: (done: number, total: number, text: string) => void}} Task */

const LAST_CRUMBS = 4;

/** @param {File} file */
export const isModel = ({ name }) => /\.onnx(txt|text|json)?$/i.test(name);

/**
 * A text box with a button, which Enter presses.
 * @param {string} label
 * @param {string} placeholder
 * @param {string} verb
 * @param {(text: string) => unknown} submit
 */
function prompt(label, placeholder, verb, submit) {
  const send = () => (input.value.trim() ? submit(input.value) : input.focus());
  const input = h("input", { type: "text", "aria-label": label, placeholder, spellcheck: "false" });
  input.addEventListener("keydown", (event) => event.key === "Enter" && send());
  return h("div", { class: "prompt" }, input, button(verb, send));
}

/**
 * @param {"file" | "folder"} kind
 * @param {string} name
 * @param {string | false} note
 * @param {() => unknown} choose
 */
function row(kind, name, note, choose) {
  // The second click of a double click would land on a row of the next folder.
  const onclick = (/** @type {MouseEvent} */ event) => event.detail < 2 && choose();
  return h(
    "button",
    { type: "button", class: `entry ${kind}`, "aria-label": name, title: name, onclick },
    icon(kind),
    h("span", {}, name),
    note && h("small", {}, note),
  );
}

class Picker {
  #status = h("div", { class: "picker-status", role: "status" });
  #aside = h("div", { class: "aside-models" });
  #crumbs = h("nav", { class: "path-trail", "aria-label": "Folder" });
  #entries = h("div", { class: "entries" });
  #choices = h("div", { class: "entries choices" });
  #sources = h("div", { class: "sources" });
  element = h("div", { class: "picker" }, this.#aside, this.#sources, this.#status);
  /** @type {{name: string, upload: Upload} | null} A model on the server that waits for its weights. */
  #incomplete = null;
  /** @type {AbortController | null} */
  #running = null;
  #kernel;

  /** @param {Kernel} kernel */
  constructor(kernel) {
    this.#kernel = kernel;
    const zone = dropZone(
      {
        title: "Drop an .onnx file here",
        hint: "with its weights, if they are in other files",
        name: "Files to upload",
      },
      (files) => this.take(files),
    );
    fill(
      this.#sources,
      section(
        "On the server",
        prompt("Path on the server", "Path of a model or a folder", "Go", (path) => this.#openPath(path)),
        this.#crumbs,
        this.#entries,
      ),
      h(
        "div",
        { class: "elsewhere" },
        section("On your computer", zone),
        section(
          "On the Hugging Face hub",
          prompt("Hub file", "owner/repository/model.onnx", "Fetch", (name) => this.#openHub(name)),
          this.#choices,
        ),
        h(
          "p",
          { class: "muted" },
          "Or try ",
          link("the sample model", () => this.#run("Opening the sample", ({ ask }) => ask("open_sample"))),
          ".",
        ),
      ),
    );
    this.#browse("").catch((error) => this.#fail(error));
    this.#listAside().catch((error) => this.#fail(error));
  }

  /** Stop what is under way, and delete what was uploaded for nothing. */
  close() {
    this.#running?.abort();
    this.#dropIncomplete();
  }

  /** @param {unknown} error */
  #fail(error) {
    fill(this.#status, refusal(error));
  }

  /**
   * Do one thing at a time, with its progress and a Stop button.
   * @param {string} title
   * @param {(task: Task) => Promise<Child | void>} work gives what to say afterwards
   */
  async #run(title, work, { isUpload = false } = {}) {
    if (this.#running) return;
    if (!isUpload) this.#dropIncomplete();
    const stop = (this.#running = new AbortController());
    const progress = progressBox(title);
    /** @type {Task["show"]} */
    const show = (done, total, text) =>
      progress.show({ done, total, text: total ? `${text}: ${bytesSoFar(done, total)}` : `${text}…` });
    /** @type {Task["ask"]} */
    const ask = (action, args) => {
      stop.signal.throwIfAborted();
      return this.#kernel.request(action, args, { onProgress: ({ done, total, text }) => show(done, total, text) });
    };
    stop.signal.addEventListener("abort", () => {
      progress.show({ text: "Stopping…" });
      this.#kernel.request("stop_opening");
    });
    fill(
      this.#status,
      progress.element,
      button("Stop", () => stop.abort(), { once: true }),
    );
    const [hadFocus, focused] = [hasFocus(this.element), focusedElement(this.element)];
    /** @type {HTMLElement | null} */ (this.element.closest(".dialog, .surgery"))?.focus({ preventScroll: true });
    this.#sources.inert = this.#aside.inert = true;
    try {
      fill(this.#status, (await work({ signal: stop.signal, ask, show })) ?? null);
    } catch (error) {
      if (stop.signal.aborted) fill(this.#status);
      else this.#fail(error);
    }
    this.#running = null;
    this.#sources.inert = this.#aside.inert = false;
    if (hadFocus && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  }

  /** @param {string} folder */
  async #browse(folder) {
    /** @type {{trail: [string, string][], entries: Entry[], more: number}} */
    const { trail, entries, more } = await this.#kernel.request("browse", { folder });
    const enter = (/** @type {string} */ path) =>
      this.#browse(path).then(
        () => this.#incomplete ?? fill(this.#status),
        (error) => this.#fail(error),
      );
    const parent = trail.at(-2);
    const up = iconButton("up", "Up one folder", () => parent && enter(parent[1]));
    const crumbs = trail.slice(-LAST_CRUMBS).map(([name, path]) => [icon("chevron"), link(name, () => enter(path))]);
    fill(this.#crumbs, parent && up, crumbs.flat().slice(1));
    this.#crumbs.title = trail[trail.length - 1][1];
    fill(
      this.#entries,
      entries.map(({ name, path, size }) =>
        size === null
          ? row("folder", name, false, () => enter(path))
          : row("file", name, fileSize(size), () => this.#openPath(path)),
      ),
      !entries.length && h("p", { class: "muted" }, "No models or folders here."),
      more > 0 && h("p", { class: "muted" }, `And ${more.toLocaleString("en")} more. Type a path to reach them.`),
    );
    this.#entries.scrollTop = 0;
  }

  async #listAside() {
    /** @type {{number: number, name: string, steps: number}[]} */
    const models = await this.#kernel.request("models_aside");
    const rows = models.map(({ number, name, steps }) => {
      const back = () => this.#run(`Opening ${name}`, ({ ask }) => ask("go_back_to", { number }));
      const close = () =>
        this.#run(`Closing ${name}`, async ({ ask }) => {
          await ask("close_model", { number });
          await this.#listAside();
          return callout("note", null, `The decisions on ${name} are saved, and will be offered when it is opened.`);
        });
      return h(
        "div",
        { class: "aside-model" },
        h("span", {}, h("b", {}, name), ` ${count(steps, "step")}`),
        button("Go back", back, { style: "small", name: `Go back to ${name}` }),
        iconButton("close", `Close ${name}`, close),
      );
    });
    fill(this.#aside, rows.length > 0 && section("Set aside, with their decisions", rows));
  }

  /** @param {string} path */
  #openPath(path) {
    return this.#run(`Opening ${path.split(/[/\\]/).at(-1)}`, async ({ ask }) => {
      const { folder } = await ask("open_path", { path });
      if (folder) await this.#browse(folder);
    });
  }

  /** @param {string} name */
  #openHub(name) {
    return this.#run("Fetching from the hub", async ({ ask }) => {
      /** @type {{choices?: [string, string][]}} */
      const { choices } = await ask("open_hub", { name });
      if (!choices) return;
      fill(
        this.#choices,
        choices.map(([file, whole]) => row("file", file, false, () => this.#openHub(whole))),
      );
    });
  }

  #dropIncomplete() {
    if (this.#incomplete) this.#kernel.request("discard_upload", { folder: this.#incomplete.upload.folder });
    this.#incomplete = null;
  }

  /** @param {File[]} files a model with its weights, or the weights that the last one still needs */
  take(files) {
    if (!files.length) return;
    const models = files.filter(isModel);
    const work = async (/** @type {Task} */ { signal, ask, show }) => {
      if (models.length > 1) throw new Error(`These are ${models.length} models. Open one at a time.`);
      if (models.length) this.#dropIncomplete();
      const name = models[0]?.name ?? this.#incomplete?.name;
      if (!name) throw new Error(`${files[0].name} is not an .onnx file. Export the model to ONNX, and drop that.`);
      const onProgress = (/** @type {number} */ done, /** @type {number} */ total) => show(done, total, "Uploading");
      const ordered = [...new Set([...models, ...files])];
      const upload = await sendFiles(this.#kernel, ordered, { signal, onProgress }, this.#incomplete?.upload);
      this.#incomplete = { name, upload };
      try {
        const { missing } = await ask("open_upload", { folder: upload.folder, name });
        if (!missing.length) return;
        const listed =
          missing.length > 3 ? `${count(missing.length, "file")}, such as ${missing[0]}` : missing.join(", ");
        return callout(
          "warning",
          null,
          `${name} has weights in ${listed}. Drop ${missing.length > 1 ? "those" : "that"} too.`,
        );
      } catch (error) {
        this.#dropIncomplete();
        throw error;
      }
    };
    this.#run("Opening from your computer", work, { isUpload: true });
  }
}

/**
 * The Open dialog, over a model that is on show.
 * @param {import("../app.js").App} app
 * @param {File[]} files that were dropped on the workbench
 */
export function openAnother(app, files = []) {
  const picker = new Picker(app.kernel);
  const dialog = openDialog(app, "Open a model", { wide: true, onClose: () => picker.close() });
  const { name, undo, redo } = app.state;
  const kept = `${name} will be set aside with its decisions. Open brings you back to it.`;
  dialog.show([(undo ?? redo) !== null && h("p", { class: "muted" }, kept), picker.element]);
  onDrop(dialog.veil, (dropped) => picker.take(dropped));
  picker.take(files);
}

/**
 * The whole workbench while it has no model.
 * @param {Kernel} kernel
 */
export function startScreen(kernel) {
  const picker = new Picker(kernel);
  const root = h(
    "div",
    {
      class: "surgery",
      tabindex: 0,
      role: "region",
      "aria-label": "Surgery workbench",
      "data-lm-suppress-shortcuts": "true",
      onkeydown: (event) => event.ctrlKey || event.metaKey || event.stopPropagation(),
    },
    h("div", { class: "start" }, h("h3", {}, "Open a model"), picker.element),
  );
  onDrop(root, (files) => picker.take(files));
  return root;
}

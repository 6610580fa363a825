// The user's own inputs: pictures or arrays, dropped from their computer or named on the server.
import { button, link } from "../controls.js";
import { count, h } from "../dom.js";
import { dropZone, onDrop } from "../drop.js";
import { bytesSoFar, sendFiles } from "../transfer.js";
import { fieldset, openDialog, refusal } from "./dialog.js";
import { NORMALISING, RESIZING } from "./pictures.js";
import { progressBox } from "./progress.js";

/** @import { App } from "../app.js" */
/** @import { Field } from "./dialog.js" */
/** @typedef {{folder: string, names: string[]}} Source Files of an upload, or with no folder one path on the server. */

/** @type {WeakMap<App, Record<string, any>>} What the user said last about this model's pictures. */
const lastPreparation = new WeakMap();

class InputsDialog {
  #stop = new AbortController();
  /** An upload that the kernel has not taken over yet. */
  #folder = "";
  #needsNumbers = false;
  #isBusy = false;
  #app;
  #dialog;
  #form;
  #forChecks;
  #onDone;

  /**
   * @param {App} app
   * @param {boolean} forChecks
   * @param {() => void} onDone
   */
  constructor(app, forChecks, onDone) {
    this.#app = app;
    this.#forChecks = forChecks;
    this.#onDone = onDone;
    this.#dialog = openDialog(app, "Your own inputs", { onClose: () => (this.#stop.abort(), this.#discard()) });
    onDrop(this.#dialog.veil, (files) => this.upload(files));
    const hint = "A folder of pictures or .npz files, or one such file, relative to the notebook's folder";
    this.#form = fieldset([
      { name: "path", label: "Or a path on the server", hint },
      ...(forChecks ? [] : [{ name: "forChecks", label: "Also check parity and quantise on them", value: false }]),
    ]);
  }

  #discard() {
    if (this.#folder) this.#app.act("discard_upload", { folder: this.#folder }, "");
    this.#folder = "";
  }

  /** @param {unknown} [error] */
  ask(error) {
    this.#discard();
    const zone = dropZone(
      {
        title: "Drop pictures or .npz files here",
        hint: "An .npz file holds an array for each input, under its name.",
        name: "Input files",
      },
      (files) => this.upload(files),
    );
    const fromServer = () => this.#use({ folder: "", names: [this.#form.values().path] });
    this.#show([zone, this.#form.element], error, fromServer);
  }

  /**
   * @param {import("../dom.js").Leaf[]} content
   * @param {unknown} error
   * @param {() => unknown} submit
   */
  #show(content, error, submit) {
    this.#isBusy = false;
    this.#dialog.show(
      [...content, refusal(error)],
      [button("Cancel", this.#dialog.close), button("Use them", submit, { style: "primary", once: true })],
    );
  }

  /** @param {string} title */
  #showProgress(title) {
    const progress = progressBox(title);
    this.#dialog.show(progress.element);
    this.#isBusy = true;
    return (/** @type {number} */ done, /** @type {number} */ total) =>
      progress.show({ done, total, text: bytesSoFar(done, total) });
  }

  /** @param {File[]} files */
  async upload(files) {
    if (!files.length || this.#isBusy) return;
    this.#discard();
    const onProgress = this.#showProgress(`Sending ${files.length > 1 ? count(files.length, "file") : files[0].name}`);
    try {
      this.#folder = (await sendFiles(this.#app.kernel, files, { onProgress, signal: this.#stop.signal })).folder;
    } catch (error) {
      return this.ask(error);
    }
    if (this.#dialog.isOpen()) await this.#use({ folder: this.#folder, names: files.map(({ name }) => name) });
    else this.#discard();
  }

  /**
   * @param {Source} source
   * @param {Record<string, any>} said
   * @param {unknown} [error]
   */
  #askHowPrepared(source, said, error) {
    const filled = (/** @type {Field[]} */ fields) =>
      fieldset(fields.map((field) => ({ ...field, value: said[field.name] ?? field.value })));
    const bgr = { name: "swap_channels", label: "The model takes BGR, not RGB", value: false };
    const groups = [...(this.#needsNumbers ? [filled(NORMALISING)] : []), filled([...RESIZING, bgr])];
    const note = this.#needsNumbers
      ? "The model's file does not say how its pictures are prepared, so take this from its training. " +
        "It gets (pixel × scale − mean) / deviation, with pixels from 0 to 255."
      : "The model takes pictures of another size.";
    this.#show([h("p", { class: "muted" }, note), ...groups.map(({ element }) => element)], error, () =>
      this.#use(source, Object.assign({}, ...groups.map((group) => group.values()))),
    );
  }

  /**
   * @param {Source} source
   * @param {Record<string, any>} [said] how pictures are prepared
   */
  async #use(source, said) {
    const app = this.#app;
    const forChecks = this.#forChecks || this.#form.values().forChecks;
    const folder = this.#folder;
    this.#folder = ""; // Closing the dialog must not delete what the kernel is reading.
    this.#showProgress("Reading");
    const request = app.kernel.request("use_inputs", { ...source, preparation: said ?? {}, for_checks: forChecks });
    const answer = await request.catch((error) => ({ error }));
    if (!answer.feeds) {
      this.#folder = folder;
      if (!this.#dialog.isOpen()) return this.#discard();
      if (said) return this.#askHowPrepared(source, said, answer.error);
      this.#needsNumbers = answer.asks === "numbers";
      return answer.error ? this.ask(answer.error) : this.#askHowPrepared(source, lastPreparation.get(app) ?? {});
    }
    if (said) lastPreparation.set(app, said);
    this.#dialog.close();
    app.notices.say(`${count(answer.feeds, "feed")} ${forChecks ? "to check and quantise on" : "to look at"}`);
    if (!this.#forChecks) {
      app.look(true);
      if (!["tensor", "nodes"].includes(app.inspected?.type ?? "")) app.choosePort(answer.input);
    }
    this.#onDone();
  }
}

/**
 * Take inputs to look at tensors on, or with `forChecks` make them the editor's own.
 * @param {App} app
 * @param {{files?: File[], forChecks?: boolean, onDone?: () => void}} options
 */
export function chooseInputs(app, { files, forChecks = false, onDone = () => {} } = {}) {
  const dialog = new InputsDialog(app, forChecks, onDone);
  if (files) dialog.upload(files);
  else dialog.ask();
}

/**
 * The links that change what checks and quantising run on.
 * @param {App} app
 * @param {() => void} [onDone]
 */
export function inputLinks(app, onDone) {
  const { hasOwnInputs } = app.state;
  const forget = async () => (await app.act("forget_inputs", {}, "Changing the inputs")) && onDone?.();
  return h(
    "div",
    { class: "links" },
    link(hasOwnInputs ? "Change them…" : "Use your own…", () => chooseInputs(app, { forChecks: true, onDone })),
    hasOwnInputs && link("Use generated ones", forget),
  );
}

// Requests to the kernel, and the state that it publishes.

const SLOW_MILLISECONDS = 400;
const ASK_AGAIN_MILLISECONDS = 300;

/**
 * @typedef {{id: string, started?: true, inBackground?: true, progress?: Progress, result?: any, error?: string}} Answer
 * @typedef {{resolve: (result: any) => void, reject: (error: Error) => void, onProgress?: (progress: Progress) => void, timer?: number, inBackground?: true}} Request
 */

/** @param {DataView} view */
const decode = (view) => JSON.parse(new TextDecoder().decode(view));

export class Kernel {
  /** Called when another model has been opened, in place of `onState`. */
  onReplaced = () => {};
  /** @type {Map<string, Request>} */
  #requests = new Map();
  /** @type {Map<string, string>} What to say about each request that is taking a while. */
  #slow = new Map();
  /** @type {Set<string>} */
  #started = new Set();
  #prefix = Math.random().toString(36).slice(2);
  #sent = 0;
  /** @type {{source: unknown, tiles: Record<string, TileData>}} */
  #base = { source: null, tiles: {} };
  /** Some hosts lose what the kernel sends from a thread. Until one such message arrives, we ask for repeats. */
  #hearsThreads = false;
  #isAskingAgain = false;
  #isListening = false;
  #model;
  #signal;
  #onState;
  #onSlow;
  #opened;
  #drawn;

  /**
   * @param {WidgetModel} model
   * @param {AbortSignal} signal
   * @param {{onState?: () => void, onSlow?: (text: string | null) => void}} listeners
   */
  constructor(model, signal, { onState = () => {}, onSlow = () => {} } = {}) {
    this.#model = model;
    this.#signal = signal;
    this.#onState = onState;
    this.#onSlow = onSlow;
    this.#opened = model.get("_opened");
    this.#drawn = { serial: model.get("_serial"), state: model.get("_state") };
    // A host may set the traits of one message one by one. After a gap, the tiles may be missing.
    const changed = () =>
      queueMicrotask(() => (model.get("_serial") > this.#drawn.serial + 1 ? this.#askAgain() : this.#takeState()));
    model.on("change:_serial", changed);
    this.#listen();
    signal.addEventListener("abort", () => {
      model.off("change:_serial", changed);
      this.#listen();
    });
  }

  /** Answers are heard for as long as any is due, so a download goes on when another model is opened. */
  #listen() {
    const isNeeded = !this.#signal.aborted || this.#requests.size > 0;
    if (isNeeded !== this.#isListening) this.#model[isNeeded ? "on" : "off"]("msg:custom", this.#onMessage);
    this.#isListening = isNeeded;
  }

  #takeState() {
    if (this.#signal.aborted) return;
    if (this.#model.get("_opened") !== this.#opened) return this.onReplaced();
    const before = this.#drawn;
    this.#drawn = { serial: this.#model.get("_serial"), state: this.#model.get("_state") };
    if (this.#drawn.serial !== before.serial && this.#drawn.state !== before.state) this.#onState();
  }

  /** @returns {State} */
  state() {
    const source = this.#model.get("_tiles");
    if (source !== this.#base.source) this.#base = { source, tiles: decode(source) };
    const state = decode(this.#model.get("_state"));
    return { ...state, tiles: { ...this.#base.tiles, ...state.tiles } };
  }

  /**
   * @param {string} action
   * @param {object} args
   * @param {{label?: string, onProgress?: (progress: Progress) => void, data?: ArrayBuffer}} options
   *   `label` names a click that waits. `data` becomes the action's argument of that name, as bytes.
   * @returns {Promise<any>}
   */
  request(action, args = {}, { label, onProgress, data } = {}) {
    const id = `${this.#prefix}-${this.#sent++}`;
    return new Promise((resolve, reject) => {
      const timer = label ? window.setTimeout(() => this.#markSlow(id, label), SLOW_MILLISECONDS) : undefined;
      this.#requests.set(id, { resolve, reject, onProgress, timer });
      this.#listen();
      try {
        this.#model.send({ id, action, args, opened: this.#opened }, undefined, data ? [data] : []);
      } catch {
        this.#receive({ id, error: "The kernel has stopped. Run the cell again to go on." });
      }
    });
  }

  get #inBackground() {
    return [...this.#requests].filter(([, { inBackground }]) => inBackground).map(([id]) => id);
  }

  #askAgain() {
    try {
      this.#model.send({ id: this.#prefix, serial: this.#drawn.serial, waiting: this.#inBackground });
    } catch {
      // The kernel has stopped, which the next click will say.
    }
  }

  /** One question at a time, so that a kernel that is busy with a cell does not find a pile of them. */
  #keepAsking() {
    const isNeeded = () => !this.#hearsThreads && this.#inBackground.length > 0;
    if (this.#isAskingAgain || !isNeeded()) return;
    this.#isAskingAgain = true;
    setTimeout(() => (isNeeded() ? this.#askAgain() : (this.#isAskingAgain = false)), ASK_AGAIN_MILLISECONDS);
  }

  /**
   * @param {Answer & {changed?: true, repeated?: Answer[]}} message
   * @param {DataView[]} [buffers]
   */
  #onMessage = (message, buffers) => {
    if (message.changed) {
      if (!this.#hearsThreads) this.#askAgain();
    } else if (message.repeated) {
      if (message.id !== this.#prefix) return;
      this.#isAskingAgain = false;
      this.#takeState();
      for (const answer of message.repeated) this.#receive(answer);
    } else {
      this.#hearsThreads ||= this.#requests.get(message.id)?.inBackground === true;
      this.#receive(buffers?.length ? { ...message, result: { ...message.result, data: buffers[0] } } : message);
    }
    this.#keepAsking();
  };

  /**
   * @param {string} id
   * @param {string} label
   */
  #markSlow(id, label) {
    this.#slow.set(id, label);
    this.#report();
  }

  #report() {
    const [oldest] = this.#slow;
    if (!oldest) return this.#onSlow(null);
    const [id, label] = oldest;
    this.#onSlow(
      this.#started.has(id)
        ? `${label}…`
        : `${label} is waiting for the kernel. If that has restarted, run the cell again.`,
    );
  }

  /** @param {Answer} answer */
  #receive({ id, started, inBackground, progress, result, error }) {
    const request = this.#requests.get(id);
    if (!request) return; // It belongs to another view of this widget.
    if (progress) return request.onProgress?.(progress);
    if (started) {
      request.inBackground = inBackground;
      this.#started.add(id);
      return this.#report();
    }
    clearTimeout(request.timer);
    for (const record of [this.#requests, this.#slow, this.#started]) record.delete(id);
    this.#listen();
    this.#report();
    if (error === undefined) request.resolve(result);
    else request.reject(new Error(error));
  }
}

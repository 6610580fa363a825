// Requests to the kernel, and the state that it publishes.

const SLOW_MILLISECONDS = 400;

/** @param {DataView} view */
const decode = (view) => JSON.parse(new TextDecoder().decode(view));

export class Kernel {
  /** @type {Map<string, {resolve: (result: any) => void, reject: (error: Error) => void, onProgress?: (progress: Progress) => void, timer?: number}>} */
  #requests = new Map();
  /** @type {Map<string, string>} What to say about each request that is taking a while. */
  #slow = new Map();
  /** @type {Set<string>} */
  #started = new Set();
  #prefix = Math.random().toString(36).slice(2);
  #sent = 0;
  /** @type {{source: unknown, tiles: Record<string, TileData>}} */
  #base = { source: null, tiles: {} };
  #model;
  #onSlow;

  /**
   * @param {WidgetModel} model
   * @param {AbortSignal} signal
   * @param {{onState: () => void, onSlow: (text: string | null) => void}} listeners
   */
  constructor(model, signal, { onState, onSlow }) {
    this.#model = model;
    this.#onSlow = onSlow;
    const receive = this.#receive.bind(this);
    model.on("msg:custom", receive);
    model.on("change:_state", onState);
    signal.addEventListener("abort", () => {
      model.off("msg:custom", receive);
      model.off("change:_state", onState);
    });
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
   * @param {{label?: string, onProgress?: (progress: Progress) => void}} options `label` names a click that waits
   * @returns {Promise<any>}
   */
  request(action, args = {}, { label, onProgress } = {}) {
    const id = `${this.#prefix}-${this.#sent++}`;
    return new Promise((resolve, reject) => {
      const timer = label ? window.setTimeout(() => this.#markSlow(id, label), SLOW_MILLISECONDS) : undefined;
      this.#requests.set(id, { resolve, reject, onProgress, timer });
      try {
        this.#model.send({ id, action, args });
      } catch {
        this.#receive({ id, error: "The kernel has stopped. Run the cell again to go on." });
      }
    });
  }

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

  /** @param {{id: string, started?: true, progress?: Progress, result?: unknown, error?: string}} message */
  #receive({ id, started, progress, result, error }) {
    const request = this.#requests.get(id);
    if (!request) return; // It belongs to another view of this widget.
    if (progress) return request.onProgress?.(progress);
    if (started) {
      this.#started.add(id);
      return this.#report();
    }
    clearTimeout(request.timer);
    for (const record of [this.#requests, this.#slow, this.#started]) record.delete(id);
    this.#report();
    if (error === undefined) request.resolve(result);
    else request.reject(new Error(error));
  }
}

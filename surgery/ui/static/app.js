// What one view of the workbench knows: the kernel's state, and what is selected. Panels listen and redraw.
import { h } from "./dom.js";
import { Canvas } from "./graph/canvas.js";
import { findRegions } from "./graph/regions.js";
import { Scene } from "./graph/scene.js";
import { Kernel } from "./kernel.js";
import { Notices } from "./notices.js";

/**
 * @typedef {{type: "nodes", ids: string[]} | {type: "tensor", name: string} | {type: "step", id: string} | {type: "model"}} Inspected
 * @typedef {"state" | "selection" | "overlay" | "tab"} Topic
 */

const SCAN_DELAY_MILLISECONDS = 200;
export const QUANTIZED_OVERLAYS = ["precision", "harm"];

/** @param {Proposal | NearMiss} finding */
export function nodesOf(finding) {
  return "parts" in finding ? finding.parts.flat() : finding.nodes;
}

export class App {
  root = h("div", {
    class: "surgery",
    tabindex: 0,
    role: "region",
    "aria-label": "Surgery workbench",
    "data-lm-suppress-shortcuts": "true",
  });
  notices = new Notices();
  /** @type {string | null} The selected proposal or near miss. */
  currentId = null;
  /** @type {Inspected | null} What the side panel shows instead of the current proposal. */
  inspected = null;
  /** @type {"up" | "down" | null} */
  tracing = null;
  /** @type {{name: string, data: Overlay | null}} */
  overlay = { name: "", data: null };
  tab = "Proposals";
  /** Whether a selected tensor shows its values, which takes a run of the model. */
  isLooking = false;
  /** @type {Set<string>} Decisions that the kernel has not answered yet. */
  pending = new Set();
  /** @type {Record<Topic, (() => void)[]>} */
  #listeners = { state: [], selection: [], overlay: [], tab: [] };
  /** @type {Map<string, {x: number, y: number, scale: number}>} Where each graph was left. */
  #cameras = new Map();
  /** @type {Map<string, Promise<any>>} */
  #answers = new Map();

  /**
   * @param {WidgetModel} model
   * @param {AbortSignal} signal
   */
  constructor(model, signal) {
    this.kernel = new Kernel(model, signal, {
      onState: () => this.#update(),
      onSlow: (text) => this.notices.busy(text),
    });
    this.canvas = new Canvas(this.root, signal);
    this.state = this.kernel.state();
  }

  /** Draw for the first time, on the first proposal. */
  start() {
    this.#update();
    this.currentId = this.openProposals[0]?.id ?? null;
    this.canvas.revealStart();
    if (this.current) this.canvas.reveal(this.#boxesOf(this.current), { jump: true });
    this.emit("selection");
    // After the card's preview has been asked for, since the kernel answers in turn.
    if (this.state.scanning) setTimeout(() => this.act("scan", {}, ""), SCAN_DELAY_MILLISECONDS);
  }

  get scene() {
    return this.canvas.scene;
  }

  /** Those that are neither rejected nor held back, in the order of the list: by rule, then as the kernel gave them. */
  get openProposals() {
    /** @type {Map<string, Proposal[]>} */
    const byRule = new Map();
    for (const proposal of this.state.proposals.filter(({ rejected, heldBy }) => !rejected && !heldBy.length)) {
      if (!byRule.has(proposal.rule)) byRule.set(proposal.rule, []);
      byRule.get(proposal.rule)?.push(proposal);
    }
    return [...byRule.values()].flat();
  }

  get heldProposals() {
    return this.state.proposals.filter(({ heldBy }) => heldBy.length);
  }

  get rejectedProposals() {
    return this.state.proposals.filter(({ rejected }) => rejected);
  }

  /** @returns {(Proposal | NearMiss)[]} */
  get findings() {
    return [...this.openProposals, ...this.heldProposals, ...this.state.nearMisses, ...this.rejectedProposals];
  }

  get current() {
    const isCurrent = (/** @type {{id: string}} */ { id }) => id === this.currentId;
    return this.state.proposals.find(isCurrent) ?? this.state.nearMisses.find(isCurrent);
  }

  /** The proposal whose buttons are on show: under its card, or under nodes that are part of it. */
  get decidable() {
    const { current, inspected } = this;
    if (!current || !("parts" in current)) return null;
    const isPart = inspected?.type === "nodes" && inspected.ids.every((id) => nodesOf(current).includes(id));
    return !inspected || isPart ? current : null;
  }

  get selectedNodes() {
    return this.inspected?.type === "nodes" ? this.scene.find(this.inspected.ids) : [];
  }

  /**
   * @param {Topic[]} topics
   * @param {() => void} listener
   */
  on(topics, listener) {
    for (const topic of topics) this.#listeners[topic].push(listener);
  }

  /** @param {Topic} topic */
  emit(topic) {
    if (topic === "selection" || topic === "overlay") this.#emphasise();
    for (const listener of this.#listeners[topic]) listener();
  }

  #update() {
    const [before, order] = [this.state, this.findings.map(({ id }) => id)];
    const wasOpen = this.openProposals.some(({ id }) => id === this.currentId);
    const state = (this.state = this.kernel.state());
    const scene = new Scene(state);
    const { camera } = this.canvas;
    this.#cameras.set(before.view.id, { x: camera.x, y: camera.y, scale: camera.scale });
    const wasOnGraph = this.canvas.isOnGraph;
    this.canvas.setScene(scene, findRegions(state, scene));
    if (state.view.id !== before.view.id) {
      const left = this.#cameras.get(state.view.id);
      if (left) camera.moveTo(left.x, left.y, left.scale);
      else this.canvas.revealStart();
    }
    if (wasOnGraph) this.canvas.returnToGraph();
    this.#answers = new Map();
    if (state.revision !== before.revision) this.notices.clearError();

    const open = new Set(this.openProposals.map(({ id }) => id));
    if (!this.current || (wasOpen && !open.has(this.currentId ?? ""))) {
      const following = order.slice(order.indexOf(this.currentId ?? "") + 1);
      this.currentId = following.find((id) => open.has(id)) ?? [...open][0] ?? null;
    }
    if (!this.#isStillThere(this.inspected)) this.inspected = null;
    this.root.dataset.decisions = `${state.steps.length} steps, ${this.rejectedProposals.length} rejected`;
    this.emit("state");
    this.emit("selection");
    if (!state.quantization && QUANTIZED_OVERLAYS.includes(this.overlay.name)) this.#showOverlay("");
    if (this.overlay.name) this.#showOverlay(this.overlay.name);
    this.canvas.draw();
  }

  /** @param {Inspected | null} inspected */
  #isStillThere(inspected) {
    if (inspected?.type === "nodes") return inspected.ids.every((id) => this.scene.nodes.has(id));
    if (inspected?.type === "tensor") return this.scene.tensor(inspected.name).port !== undefined;
    return inspected?.type !== "step" || this.state.steps.some(({ id }) => id === inspected.id);
  }

  #emphasise() {
    const selected = this.selectedNodes.map(({ data }) => data.id);
    if (selected.length !== 1) this.tracing = null;
    /** @type {Mark[]} */
    const misses = this.state.nearMisses.map(({ id, culprit, reason }) => {
      const label = id === this.currentId ? reason : "!";
      return { node: culprit, op: "", kind: "miss", label, text: reason };
    });
    const marks = [...misses, ...this.state.marks, ...misses.filter(({ label }) => label !== "!")];
    const holders =
      this.state.view.folded && this.current && !this.inspected ? this.scene.find(nodesOf(this.current)) : [];
    const tensor = this.inspected?.type === "tensor" ? this.inspected.name : null;
    // A weight has no edge to light up, so its readers stand for it.
    const found = tensor === null ? null : this.scene.tensor(tensor);
    if (found && !found.producer) selected.push(...found.readers.map(({ data }) => data.id));
    this.canvas.emphasise({
      current: this.currentId,
      selected: new Set([...selected, ...holders.filter(({ data }) => data.members).map(({ data }) => data.id)]),
      tensor,
      traced: this.tracing && this.scene.trace(selected[0], this.tracing),
      overlay: this.overlay.data,
      marks: new Map(this.state.view.diff ? [] : marks.map((mark) => [mark.node, mark])),
    });
  }

  /**
   * The boxes to show for a finding: of a scattered one, its first part in this graph.
   * @param {Proposal | NearMiss} finding
   */
  #boxesOf(finding) {
    const parts = "parts" in finding ? finding.parts : [finding.nodes];
    return this.scene.find(parts.find((part) => this.scene.find(part).length) ?? []);
  }

  /**
   * Select a proposal or near miss.
   * @param {string} id
   * @param {{reveal?: boolean, tab?: string}} options
   */
  async choose(id, { reveal = true, tab = "Proposals" } = {}) {
    this.currentId = id;
    this.inspected = null;
    this.showTab(tab);
    this.emit("selection");
    const { current } = this;
    if (!reveal || !current) return;
    const [first] = nodesOf(current);
    if (first !== undefined && !this.#boxesOf(current).length) await this.act("reveal", { node: first }, "Opening");
    if (id === this.currentId) this.canvas.reveal(this.#boxesOf(current), { onlyIfHidden: true });
  }

  /** @param {Inspected | null} inspected */
  inspect(inspected) {
    this.inspected = inspected;
    this.emit("selection");
  }

  /**
   * Select a node, and the proposal that it is part of. A node of another graph or a collapsed layer is opened first.
   * @param {string} id
   * @param {{reveal?: boolean}} options
   */
  async chooseNode(id, { reveal = true } = {}) {
    if (!this.scene.nodes.has(id)) await this.act("reveal", { node: id }, "Opening");
    const node = this.scene.nodes.get(id);
    if (!node) return;
    const owners = this.findings.filter((finding) => nodesOf(finding).includes(id));
    if (owners.length && !owners.some((owner) => owner.id === this.currentId)) this.currentId = owners[0].id;
    this.inspect({ type: "nodes", ids: [id] });
    if (reveal) this.canvas.reveal([node], { onlyIfHidden: true });
  }

  /** @param {string} name */
  chooseTensor(name) {
    const { producer, readers } = this.scene.tensor(name);
    this.inspect({ type: "tensor", name });
    this.canvas.reveal(producer ? [producer] : readers.slice(0, 1), { onlyIfHidden: true });
  }

  /**
   * Select one of the model's own inputs or outputs, from whichever graph is open.
   * @param {string} name
   */
  async choosePort(name) {
    if (!this.state.view.trail.length || (await this.act("back", { depth: 0 }, "Going back"))) this.chooseTensor(name);
  }

  /** @param {boolean} isLooking */
  look(isLooking) {
    this.isLooking = isLooking;
    this.emit("selection");
  }

  /** @param {"up" | "down"} direction */
  toggleTrace(direction) {
    this.tracing = this.tracing === direction ? null : direction;
    this.emit("selection");
  }

  /** @param {string} name */
  showTab(name) {
    if (name === this.tab) return;
    this.tab = name;
    this.emit("tab");
  }

  /**
   * Switch to an overlay, and first run the model if it shows a measurement.
   * @param {string} name an overlay's name, or "" for none
   */
  async chooseOverlay(name) {
    const needsParity = name === "error" && this.state.parity?.stale !== false;
    const run = needsParity ? ["parity", "Checking parity"] : name === "latency" && ["time_nodes", "Timing each node"];
    const isReady = !run || (await this.act(run[0], {}, run[1]));
    await this.#showOverlay(isReady ? name : "");
  }

  /** @param {string} name */
  async #showOverlay(name) {
    const overlay = (this.overlay = { name, data: name === this.overlay.name ? this.overlay.data : null });
    const answer = name ? await this.act("overlay", { name }, "Measuring") : { result: null };
    if (overlay !== this.overlay) return;
    this.overlay = answer ? { name, data: answer.result } : { name: "", data: null };
    this.emit("overlay");
  }

  /**
   * Ask the kernel to do something. A failure becomes a notice, and the answer is then null.
   * @param {string} action
   * @param {object} args
   * @param {string} label what to call it while it waits
   * @returns {Promise<{result: any} | null>}
   */
  async act(action, args, label) {
    if (label) this.notices.clearError();
    try {
      return { result: await this.kernel.request(action, args, { label }) };
    } catch (error) {
      this.notices.error(error);
      return null;
    }
  }

  /**
   * Like `act`, but a second request for the same thing is dropped while the first is unanswered.
   * @param {string} key
   * @param {string} action
   * @param {object} args
   * @param {string} label
   */
  async decide(key, action, args, label) {
    if (this.pending.has(key)) return null;
    this.pending.add(key);
    this.notices.clear();
    this.emit("selection");
    const answer = await this.act(action, args, label);
    this.pending.delete(key);
    this.emit("selection");
    return answer;
  }

  /**
   * Ask a question whose answer holds until the model changes.
   * @param {string} action
   * @param {object} args
   */
  ask(action, args) {
    const key = JSON.stringify([action, args, this.state.view.id, this.state.view.diff]);
    const answer = this.#answers.get(key) ?? this.kernel.request(action, args);
    const answers = this.#answers;
    // The kernel drops a question about evidence that a later one has overtaken, so that one is not shared.
    if (action !== "evidence") answers.set(key, answer);
    answer.then(
      (result) => result !== null && answers.set(key, answer),
      () => answers.delete(key),
    );
    return answer;
  }
}

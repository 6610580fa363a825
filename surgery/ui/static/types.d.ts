// What the kernel sends. surgery/ui/state.py and surgery/ui/drawing/scene.py write these.

interface Box {
  x: number;
  y: number;
  w: number;
  h: number;
}

/** The slot, the tensor's name, its type and, for a constant, its value or shape. */
type Port = [string, string, string, string?];

interface NodeData extends Box {
  id: string;
  title: string;
  kind: string;
  rows: [string, string][];
  op?: string;
  tensor?: string;
  ins?: Port[];
  outs?: Port[];
  attrs?: [string, string][];
  opens?: string[];
  members?: string[];
  status?: "added" | "removed" | "changed";
  differences?: string[];
}

interface EdgeData {
  from: string;
  to: string | null;
  tensor: string;
  label: string;
  part: "whole" | "to-seam" | "from-seam" | "to-stub" | "from-stub";
  points: number[];
}

interface StubData extends Box {
  text: string;
  tensor: string;
  owner: string;
  ends: string[];
}

interface TileData {
  w: number;
  h: number;
  nodes: NodeData[];
  edges: EdgeData[];
  stubs: StubData[];
  top: Record<string, [number, number]>;
  bottom: Record<string, [number, number]>;
}

/** A tile's key and position. */
type Placement = [string, number, number];

interface Proposal {
  id: string;
  rule: string;
  title: string;
  detail: string;
  summary: string;
  becomes: string;
  exact: boolean;
  betterOpset: number | null;
  parts: string[][];
  place: string;
  rejected: boolean;
  /** The rejected proposals that approving this one would rewrite. */
  heldBy: { id: string; title: string; place: string }[];
}

interface NearMiss {
  id: string;
  title: string;
  nodes: string[];
  reason: string;
  culprit: string;
  opset: number | null;
}
interface Step {
  id: string;
  rule: string;
  title: string;
  detail: string;
  place: string;
  exact: boolean;
}
interface Decision {
  kind: "step" | "edit" | "rejection" | "restore" | "option" | "profile" | "replay" | "dropped";
  title: string;
  detail: string;
  place: string;
  /** Shared by the decisions that one Undo takes back. */
  call: number;
  /** False for a step that was dropped, and for a rejection that was taken back or has lost its place. */
  inForce: boolean;
  /** Its index in `steps`, if it changed the model. */
  step: number | null;
  /** The id of the proposal that was rejected, or whose rejection was taken back. */
  proposal: string | null;
}
interface SavedReview {
  id: string;
  saved: string;
  decisions: number;
  contents: string;
}
interface Mark {
  node: string;
  op: string;
  kind: "unsupported" | "warning" | "wide" | "miss";
  label: string;
  text: string;
}
interface Evidence {
  verdict: string;
  reason: string;
}
interface Progress {
  title: string;
  done: number;
  total: number;
  text: string;
}
interface Table {
  head: string[];
  rows: string[][];
}

interface ParityResult {
  /** Whether an export wrote the model. */
  written: boolean;
  /** How many nodes the target cannot run. */
  obstacles: number;
  verdict: string;
  reason: string;
  stale: boolean;
  files: string[];
  tables: [string, Table][];
  /** A title, a verdict, a text and a command. */
  sections: [string, string | null, string, string][];
}

interface Overlay {
  title: string;
  ordered: boolean;
  legend: string[];
  /** Each node's index in the legend, and its value as text. */
  paint: Record<string, [number, string]>;
  top: [string, string, string][];
  /** The index in the legend that stands outside the scale. */
  alarm?: number;
  /** Where something first happens: a label, the node and its op. */
  first?: [string, string, string][];
  note: string;
}

interface State {
  revision: number;
  name: string;
  comparing: boolean;
  /** Only the first rule with a match has run so far. */
  scanning: boolean;
  ops: [number, number];
  opset: number;
  opsets: number[];
  target: string;
  targets: string[];
  strategy: string;
  exportPath: string;
  /** What Undo would take back and Redo would bring back, in words. */
  undo: string | null;
  redo: string | null;
  /** The saved reviews, newest first, for as long as restoring one is on offer. */
  offer: SavedReview[];
  history: Decision[];
  proposals: Proposal[];
  nearMisses: NearMiss[];
  problems: string[];
  steps: Step[];
  marks: Mark[];
  /** Whether checks run on the user's inputs, and not only on generated ones. */
  hasOwnInputs: boolean;
  /** Whether tensors are shown on files that were given only to look at. */
  hasDroppedInputs: boolean;
  /** Changes when the feed that tensors are shown on does. */
  feedKey: string;
  /** The id of the step that quantised the model. */
  quantization: string | null;
  /** The rules that were made from nodes. */
  taught: string[];
  parity: ParityResult | null;
  view: {
    id: string;
    trail: string[];
    folded: boolean;
    opened: number;
    diff: boolean;
    inFunction: boolean;
    /** Of the models as a whole, in a diff: the kind, the status and the text of each. */
    modelDifferences: [string, "added" | "removed" | "changed", string][];
  };
  layout: Placement[];
  tiles: Record<string, TileData>;
}

/** The part of anywidget's model that the workbench uses. */
interface WidgetModel {
  get(name: string): any;
  on(event: string, callback: (...values: any[]) => void): void;
  off(event: string, callback: (...values: any[]) => void): void;
  send(content: object, callbacks?: undefined, buffers?: ArrayBuffer[]): void;
}

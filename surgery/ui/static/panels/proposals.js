// The list of proposals by rule, then those held back, the near misses and the rejections.
import { button, callout, icon, link, tail, waiting } from "../controls.js";
import { count, fill, h, scrollWithin, setChildren } from "../dom.js";
import { approveAll } from "../review.js";

/** @import { App } from "../app.js" */
/** @typedef {{key: string, title: string, rule?: string, members: (Proposal | NearMiss)[]}} Group */

const PAGE = 100;

/**
 * @param {App} app
 * @returns {Group[]}
 */
function groupsOf(app) {
  /** @type {Map<string, Group>} */
  const byRule = new Map();
  for (const proposal of app.openProposals) {
    const { rule, title } = proposal;
    if (!byRule.has(rule)) byRule.set(rule, { key: `rule ${rule}`, title, rule, members: [] });
    byRule.get(rule)?.members.push(proposal);
  }
  const rest = [
    { key: "held", title: "Held back", members: app.heldProposals },
    { key: "misses", title: "Near misses", members: app.state.nearMisses },
    { key: "rejected", title: "Rejected", members: app.rejectedProposals },
  ];
  return [...byRule.values(), ...rest.filter(({ members }) => members.length)];
}

/** @param {string} title which may then wrap inside a long name, such as BatchNormalization */
const breakable = (title) =>
  title.split(/(?<=[a-z])(?=[A-Z][a-z]{6})/).flatMap((part, at) => [at > 0 && h("wbr"), part]);

/** @param {Proposal} proposal */
const holders = ({ heldBy }) => [...new Set(heldBy.map(({ title }) => title))].join(", ");

/**
 * @param {App} app
 * @param {Proposal | NearMiss} finding
 * @param {Group} group
 */
function row(app, finding, group) {
  const isProposal = "parts" in finding;
  const main =
    isProposal && group.rule && finding.title === group.title ? finding.detail || finding.title : finding.title;
  return h(
    "button",
    { type: "button", class: "row", "data-finding": finding.id, onclick: () => app.choose(finding.id) },
    h("span", { class: "main" }, isProposal && !finding.exact && h("b", { title: "Changes results" }, "≈ "), main),
    isProposal ? finding.parts.length === 1 && tail(finding.place) : h("span", { class: "sub" }, finding.reason),
    isProposal && finding.heldBy.length > 0 && h("span", { class: "sub" }, `You rejected ${holders(finding)}`),
  );
}

/** @param {App} app */
function whyNoneIsOpen({ heldProposals, rejectedProposals, state }) {
  if (heldProposals.length) return "What is left would rewrite something that you rejected.";
  const obstacles = state.marks.filter(({ kind }) => kind === "unsupported").length;
  if (obstacles)
    return `No proposal is left, but the Deploy tab lists ${count(obstacles, "obstacle")} on ${state.target}.`;
  if (state.steps.length || rejectedProposals.length)
    return "Every proposal is decided. Export writes the model with its parity report.";
  return "No rule finds anything to rewrite in this model.";
}

/** @param {App} app */
export function proposalsTab(app) {
  const [list, footer] = [h("div", { class: "scroll groups" }), h("div", { class: "pane-footer" })];
  /** @type {Map<string, number>} How many rows of each expanded group are shown. */
  const shown = new Map();
  /** @type {string | null} */
  let followed = null;
  /** @type {string | null} The group that is expanded only because the selection is in it. */
  let borrowed = null;

  /** @type {[Map<string, HTMLElement>, Map<string, HTMLElement>]} The elements of the last drawing, and of this. */
  let [old, kept] = [new Map(), new Map()];

  /**
   * An element that lives for as long as it is asked for, since a long list is slow to lay out again.
   * @param {unknown[]} identity all that it shows
   * @param {() => HTMLElement} make
   */
  const keep = (identity, make) => {
    const key = JSON.stringify(identity);
    const element = old.get(key) ?? make();
    kept.set(key, element);
    return element;
  };

  /** @type {(key: string, rows: number) => void} */
  const setLimit = (key, rows) => {
    shown.set(key, rows);
    if (borrowed === key) borrowed = null;
    draw();
  };

  /** @param {Group} group */
  const drawHead = ({ key, title, rule, members }) => {
    const canApprove = rule !== undefined && members.some((member) => "parts" in member && member.exact);
    const head = keep(["head", key, title, canApprove], () =>
      h(
        "div",
        { class: "group-head" },
        h(
          "button",
          { type: "button", class: "toggle", title, onclick: () => setLimit(key, shown.get(key) ? 0 : PAGE) },
          icon("chevron"),
          h("span", { class: "main" }, breakable(title)),
          h("span", { class: "count" }),
        ),
        canApprove &&
          button("all", () => approveAll(app, rule), {
            icon: "check",
            style: "small quiet",
            name: `Approve all ${title}`,
            once: true,
          }),
      ),
    );
    head.querySelector(".toggle")?.setAttribute("aria-expanded", String(Boolean(shown.get(key))));
    head.querySelector(".count")?.replaceChildren(String(members.length));
    return head;
  };

  /**
   * @param {Group} group
   * @param {number} limit
   */
  const drawRows = (group, limit) => {
    const { key, members } = group;
    const rows = members.slice(0, limit).map((member) => {
      const shows = "parts" in member && [member.title, member.detail, member.parts.length, holders(member)];
      return keep(["row", key, member.id, shows], () => row(app, member, group));
    });
    const more = () => link(`Show more of the ${members.length}`, () => setLimit(key, limit + PAGE));
    const element = keep(["rows", key], () => h("div", { class: "rows", "data-group": key }));
    setChildren(element, members.length > limit ? [...rows, more()] : rows);
    return element;
  };

  /** @param {Group} group */
  const drawGroup = (group) => {
    const limit = shown.get(group.key) ?? 0;
    const element = keep(["group", group.key], () => h("div", { class: `group ${group.rule ? "" : group.key}` }));
    element.classList.toggle("long", limit > 0 && group.members.length > 4);
    setChildren(element, limit ? [drawHead(group), drawRows(group, limit)] : [drawHead(group)]);
    return element;
  };

  const mark = () => {
    for (const element of /** @type {NodeListOf<HTMLElement>} */ (list.querySelectorAll("[data-finding]"))) {
      const id = element.dataset.finding ?? "";
      element.ariaCurrent = id === app.currentId ? "true" : null;
      element.tabIndex = id === app.currentId ? 0 : -1;
      element.classList.toggle("pending", app.pending.has(id));
    }
  };

  const draw = () => {
    const { problems } = app.state;
    const open = app.openProposals;
    [old, kept] = [kept, new Map()];
    setChildren(list, [
      ...problems.map((problem) => callout("warning", null, problem)),
      ...(open.length ? [] : [h("p", { class: "empty" }, whyNoneIsOpen(app))]),
      ...groupsOf(app).map(drawGroup),
      ...(app.state.scanning ? [waiting("Looking for more…")] : []),
    ]);
    const exact = open.filter((proposal) => proposal.exact).length;
    const hint = `${count(exact, "exact proposal")}, and any that they lead to`;
    fill(footer, exact > 0 && button("Approve all exact", () => approveAll(app, null), { hint, once: true }));
    mark();
  };

  const follow = () => {
    if (followed === app.currentId) return mark();
    followed = app.currentId;
    for (const { key, members } of groupsOf(app)) {
      const at = members.findIndex(({ id }) => id === followed);
      if (at < (shown.get(key) ?? 0)) continue;
      if (!shown.get(key)) {
        if (borrowed) shown.delete(borrowed);
        borrowed = key;
      }
      shown.set(key, at + PAGE);
      draw();
    }
    mark();
    const current = list.querySelector("[aria-current]");
    // Measuring it now would lay the page out once more than is needed.
    requestAnimationFrame(() => {
      if (current?.parentElement) for (const panel of [current.parentElement, list]) scrollWithin(panel, current);
    });
  };

  app.on(["state"], draw);
  app.on(["selection"], follow);
  return h("div", { class: "pane" }, list, footer);
}

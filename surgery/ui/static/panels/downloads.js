// The files that an export wrote, each with a button that brings it to the user's computer.
import { button, iconButton } from "../controls.js";
import { download, fill, h } from "../dom.js";
import { sentence } from "../notices.js";
import { fetchFile, fileSize } from "../transfer.js";

/** @import { App } from "../app.js" */

/**
 * @param {App} app
 * @param {string} file
 * @param {string} name
 */
function fileRow(app, file, name) {
  const [control, status] = [h("div", { class: "control" }), h("small", { "aria-live": "polite" })];
  const offer = () =>
    fill(control, button("Download", run, { icon: "download", style: "small", name: `Download ${name}` }));
  const run = async () => {
    const stop = new AbortController();
    const bar = h("progress", { "aria-label": `Downloading ${name}` });
    const onProgress = (/** @type {number} */ done, /** @type {number} */ total) => {
      Object.assign(bar, { max: total || 1, value: done });
      status.textContent = `${fileSize(done)} of ${fileSize(total)}`;
    };
    fill(
      control,
      bar,
      iconButton("close", `Stop downloading ${name}`, () => stop.abort()),
    );
    status.className = status.textContent = "";
    try {
      const blob = await fetchFile(app.kernel, file, { onProgress, signal: stop.signal });
      download(blob, name);
      status.textContent = `Downloaded, ${fileSize(blob.size)}`;
    } catch (error) {
      status.className = "failed";
      status.textContent = stop.signal.aborted ? "" : sentence(error);
    }
    offer();
  };
  offer();
  return h("li", {}, h("div", {}, h("span", { class: "code", title: file }, name), status), control);
}

/**
 * @param {App} app
 * @param {string[]} files paths in one folder, which the kernel's `Downloads` has been offered
 */
export function downloadList(app, files) {
  const names = files.map((file) => file.split(/[/\\]/).at(-1) ?? file);
  const weights = names.find((name) => name.endsWith(".data"));
  return h(
    "div",
    { class: "downloads" },
    files.length > 0 && h("small", {}, `In ${files[0].slice(0, -names[0].length)}`),
    h(
      "ul",
      {},
      files.map((file, at) => fileRow(app, file, names[at])),
    ),
    weights && h("small", {}, `The weights are in ${weights}. Keep it beside the model, under that name.`),
  );
}

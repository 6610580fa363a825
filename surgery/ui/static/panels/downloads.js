// Buttons that bring the kernel's files to the user's computer.
import { button, iconButton } from "../controls.js";
import { download, fill, h } from "../dom.js";
import { sentence } from "../notices.js";
import { bytesSoFar, fetchFile, fileSize } from "../transfer.js";

/** @import { App } from "../app.js" */

/**
 * A button that gives way to progress and Stop, and a line that says how the download ended.
 * @param {App} app
 * @param {{label: string, name?: string}} words of the button
 * @param {() => Promise<{file: string, name: string, note?: string}>} locate the file, which may have to be written first
 */
export function downloader(app, { label, name = label }, locate) {
  const [control, status] = [h("div", { class: "download" }), h("small", { "aria-live": "polite" })];
  const offer = () => fill(control, button(label, run, { icon: "download", style: "small", name, once: true }));
  const run = async () => {
    const stop = new AbortController();
    const bar = h("progress", { "aria-label": name });
    const onProgress = (/** @type {number} */ done, /** @type {number} */ total) => {
      Object.assign(bar, { max: total || 1, value: done });
      status.textContent = bytesSoFar(done, total);
    };
    fill(
      control,
      bar,
      iconButton("close", "Stop downloading", () => stop.abort()),
    );
    status.className = status.textContent = "";
    try {
      const found = await locate();
      const blob = await fetchFile(app.kernel, found.file, { onProgress, signal: stop.signal });
      download(blob, found.name);
      status.textContent = `Downloaded, ${fileSize(blob.size)}${found.note ? `. ${found.note}` : ""}`;
    } catch (error) {
      status.className = "failed";
      status.textContent = stop.signal.aborted ? "" : sentence(error);
    }
    offer();
  };
  offer();
  return { control, status };
}

/**
 * @param {App} app
 * @param {string} file
 * @param {string} name
 */
function fileRow(app, file, name) {
  const { control, status } = downloader(app, { label: "Download", name: `Download ${name}` }, async () => ({
    file,
    name,
  }));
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

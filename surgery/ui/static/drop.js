// Taking files from the user's computer, by a drop or from the browser's own dialog.
import { button } from "./controls.js";
import { h } from "./dom.js";

/**
 * Take the files that are dropped on an element. It has the class `dropping` while some are held over it.
 * @param {HTMLElement} element
 * @param {(files: File[]) => unknown} take
 */
export function onDrop(element, take) {
  for (const type of /** @type {const} */ (["dragenter", "dragover", "dragleave", "drop"])) {
    element.addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      element.classList.toggle("dropping", type === "dragenter" || type === "dragover");
      if (type === "drop") take([...event.dataTransfer.files]);
    });
  }
}

/**
 * Says that files may be dropped, and has a button to choose them. It is what holds it that takes the drop.
 * @param {{title: string, hint: string, name: string}} words
 * @param {(files: File[]) => unknown} take
 */
export function dropZone({ title, hint, name }, take) {
  const chooser = h("input", { type: "file", multiple: true, hidden: true, "aria-label": name });
  chooser.addEventListener("change", () => {
    take([...(chooser.files ?? [])]);
    chooser.value = "";
  });
  const choose = button("Choose files", () => chooser.click());
  return h("div", { class: "drop-zone" }, h("b", {}, title), h("small", {}, hint), choose, chooser);
}

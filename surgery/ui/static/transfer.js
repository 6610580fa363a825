// Files between the user's computer and the kernel. They travel in the widget's own messages, one chunk at a time, so
// they need no address or token, and neither side holds a whole file in its heap.

/** @typedef {{onProgress: (done: number, total: number) => void, signal: AbortSignal}} Watcher */
/** @typedef {{folder: string, chunkBytes: number}} Upload */

/** @param {number} bytes */
export function fileSize(bytes) {
  const power = bytes < 999.5 ? 0 : Math.min(4, Math.floor(Math.log10(bytes / 0.9995) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @type {(done: number, total: number) => string} */
export const bytesSoFar = (done, total) => `${fileSize(done)} of ${fileSize(total)}`;

/**
 * @param {import("./kernel.js").Kernel} kernel
 * @param {string} file a path that an export gave
 * @param {Watcher} watcher
 */
export async function fetchFile(kernel, file, { onProgress, signal }) {
  // The browser may keep a Blob on disk, which it never does with an ArrayBuffer.
  const parts = [];
  for (let offset = 0, size = 1; offset < size;) {
    const chunk = await kernel.request("download", { file, offset });
    signal.throwIfAborted();
    parts.push(new Blob([chunk.data]));
    [offset, size] = [offset + chunk.data.byteLength, chunk.size];
    onProgress(offset, size);
  }
  return new Blob(parts, { type: "application/octet-stream" });
}

/**
 * @param {import("./kernel.js").Kernel} kernel
 * @param {Upload} upload
 * @param {File} file
 * @param {Watcher} watcher
 */
async function sendFile(kernel, { folder, chunkBytes }, file, { onProgress, signal }) {
  let offset = 0;
  do {
    const data = await file
      .slice(offset, offset + chunkBytes)
      .arrayBuffer()
      .catch(() => {
        throw new Error(`The browser cannot read ${file.name}. If it is a folder, drop the files that are in it.`);
      });
    signal.throwIfAborted();
    await kernel.request("upload", { folder, name: file.name, offset, size: file.size }, { data });
    offset += data.byteLength;
    onProgress(offset, file.size);
  } while (offset < file.size);
}

/**
 * Put files in one new folder on the server, which stays until `discard_upload`, or for good after `keep_upload`.
 * @param {import("./kernel.js").Kernel} kernel
 * @param {File[]} files the first names the folder
 * @param {Watcher} watcher hears of the bytes of all files together
 * @param {Upload} [upload] an earlier one to add to
 * @returns {Promise<Upload>}
 */
export async function sendFiles(kernel, files, { onProgress, signal }, upload) {
  /** @type {Upload} */
  const target = upload ?? (await kernel.request("begin_upload", { name: files[0].name }));
  const total = files.reduce((sum, { size }) => sum + size, 0);
  let before = 0;
  try {
    for (const file of files) {
      await sendFile(kernel, target, file, { signal, onProgress: (done) => onProgress(before + done, total) });
      before += file.size;
    }
  } catch (error) {
    if (!upload) kernel.request("discard_upload", { folder: target.folder });
    throw error;
  }
  return target;
}

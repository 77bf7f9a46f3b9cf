// Choosing files, by drag and drop or with a button, and sending them with progress.

const UNWANTED = /(^|\/)(\.|thumbs\.db$|desktop\.ini$)/i;

// Calls back with [{ name, file }]. A file in a folder is named by its path within that folder.
export function whenFilesChosen(zone, callback) {
  const offer = (files) => {
    const isOneFolder = files.every(({ path }) => path.includes("/") && topOf(path) === topOf(files[0].path));
    const named = files.map(({ path, file }) => ({ name: isOneFolder ? path.slice(path.indexOf("/") + 1) : path, file }));
    const wanted = named.filter(({ name }) => !UNWANTED.test(name)).sort((a, b) => (a.name < b.name ? -1 : 1));
    if (wanted.length) callback(wanted, isOneFolder ? topOf(files[0].path) : null);
  };
  const takeFrom = (input) => {
    offer([...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file })));
    input.value = "";
  };
  zone.querySelectorAll("[type=file]").forEach(takeFrom); // whatever was chosen before this script came
  zone.addEventListener("change", ({ target }) => takeFrom(target));
  // The whole page takes a drop: one that just missed would make the browser open the file instead.
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  document.addEventListener("dragleave", () => zone.classList.remove("over"));
  document.addEventListener("drop", async (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? filesUnder(entry) : { path: file.name, file };
    });
    offer((await Promise.all(found)).flat());
  });
}

const topOf = (path) => path.split("/")[0];

async function filesUnder(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const [reader, entries] = [entry.createReader(), []];
  // A browser hands out a folder's entries a hundred or so at a time.
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) entries.push(...some);
  return (await Promise.all(entries.map(filesUnder))).flat();
}

// Gives the JSON reply, or fails with the server's sentence. Only XMLHttpRequest reports an upload's progress.
export function send(method, url, body, headers, onProgress = () => {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "json";
    for (const header of Object.entries({ "Content-Type": "application/octet-stream", ...headers })) request.setRequestHeader(...header);
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onerror = () => reject(new Error("The connection was lost."));
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else reject(new Error(request.response?.error ?? `The server answered ${request.status}.`, { cause: request.status }));
    };
    request.send(body);
  });
}

// Leaving the page would cut the upload off, so the browser asks first.
export async function keepingPageOpen(work) {
  const ask = (event) => event.preventDefault();
  addEventListener("beforeunload", ask);
  try {
    return await work();
  } finally {
    removeEventListener("beforeunload", ask);
  }
}

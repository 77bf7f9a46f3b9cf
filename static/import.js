// The import pages: sends the chosen files, and keeps the preview in step with its options.
import { keepingPageOpen, send, whenFilesChosen } from "./sending.js";

const preview = document.getElementById("preview");
// What is imported must be what was shown, so a changed option has to be previewed first.
preview?.addEventListener("input", () => preview.querySelector("[name=mode]")?.setAttribute("disabled", ""));

const form = document.getElementById("import");
if (form) {
  const [button, bar, problem] = ["button.primary", "progress", "#problem"].map((each) => form.querySelector(each));
  const { table, upload } = form.elements;
  const headers = { "X-CSRFToken": form.dataset.token };
  let files = [];
  let suggested = "";

  whenFilesChosen(document.getElementById("drop"), (chosen, folder) => {
    if (!bar.hidden) return;
    files = chosen;
    const more = files.length > 1 ? ` and ${(files.length - 1).toLocaleString("en")} more` : "";
    document.getElementById("chosen").textContent = files[0].name + more;
    if (table.value === suggested) table.value = suggested = nameFor(folder ?? files[0].name.replace(/\.[^.]*$/, ""));
    button.disabled = false;
  });

  function nameFor(stem) {
    const plain = stem.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[^a-z0-9]+/g, "_").replace(/^_|_$/g, "");
    return placed(plain || "imported");
  }

  // A bare name goes into the namespace that the import was started from.
  function placed(name) {
    const within = form.dataset.within;
    return within && !name.includes(".") ? `${within}${within.includes(".") ? "" : ".public"}.${name}` : name;
  }

  async function sendAll() {
    const body = JSON.stringify({ table: table.value });
    const { id } = await send("POST", form.dataset.uploads, body, { ...headers, "Content-Type": "application/json" });
    const url = `${form.dataset.uploads}/${id}`;
    bar.max = files.reduce((total, { file }) => total + file.size, 1);
    let done = 0;
    try {
      for (const { name, file } of files) {
        const path = name.split("/").map(encodeURIComponent).join("/");
        await send("PUT", `${url}/files/${path}`, file, headers, (sent) => (bar.value = done + sent));
        done += file.size;
      }
    } catch (error) {
      fetch(url, { method: "DELETE", headers }).catch(() => {}); // what is left behind expires
      throw error;
    }
    return id;
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    table.value = placed(table.value.trim());
    [button.disabled, bar.hidden, problem.hidden] = [true, false, true];
    try {
      if (files.length) upload.value = await keepingPageOpen(sendAll); // or they came with an earlier try
      form.submit();
    } catch (error) {
      Object.assign(problem, { textContent: error.message, hidden: false });
    }
    [button.disabled, bar.hidden, bar.value] = [false, true, 0];
  });
}

// The upload page: a line for each file, on which its row's other values can be typed before it is sent.
import { keepingPageOpen, send, whenFilesChosen } from "./sending.js";

const form = document.getElementById("upload");
const [button, lines] = ["button.primary", "tbody"].map((each) => form.querySelector(each));
const replaces = "replaces" in form.dataset;
const waiting = new Map(); // from a line to its file
let isSending = false;

whenFilesChosen(document.getElementById("drop"), (files) => {
  if (isSending) return;
  if (replaces) {
    waiting.clear();
    lines.replaceChildren();
  }
  for (const { name, file } of replaces ? files.slice(0, 1) : files) {
    const line = document.getElementById("file-row").content.firstElementChild.cloneNode(true);
    line.querySelector(".name").textContent = name;
    for (const input of line.querySelectorAll("input")) input.value = { name, type: file.type, size: file.size }[input.dataset.fromFile] ?? "";
    waiting.set(line, file);
    lines.append(line);
  }
  lines.closest(".sheet").hidden = button.disabled = false;
});

async function sendOne(line, file) {
  const [bar, state, inputs] = [line.querySelector("progress"), line.querySelector("[role=status]"), [...line.querySelectorAll("input")]];
  const values = Object.fromEntries(inputs.filter((input) => input.value).map((input) => [input.dataset.column, input.value]));
  const url = `${form.dataset.target}&${new URLSearchParams({ values: JSON.stringify(values) })}`;
  const headers = { "X-CSRFToken": form.dataset.token, ...(replaces && { "If-Match": "*" }) };
  const say = (textContent, className) => Object.assign(state, { textContent, className });
  Object.assign(bar, { max: file.size || 1, value: 0, hidden: false });
  say("Sending", "muted");
  try {
    const { version } = await send("PUT", url, file, headers, (sent) => {
      bar.value = sent;
      if (sent === file.size) say("Storing", "muted");
    });
    say(`Stored in version ${version}`, "badge good");
    waiting.delete(line);
    for (const input of inputs) input.disabled = true;
  } catch (error) {
    say(error.message, "field-error");
  }
  bar.hidden = true;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  isSending = button.disabled = true;
  await keepingPageOpen(async () => {
    for (const [line, file] of [...waiting]) await sendOne(line, file);
  });
  isSending = false;
  button.disabled = waiting.size === 0;
});

// The upload page: a line for each file, on which its row's other values can be typed before it is sent.
import { keepingPageOpen, send, whenFilesChosen } from "./sending.js";

const form = document.getElementById("upload");
const [button, lines] = ["button.primary", "tbody"].map((each) => form.querySelector(each));
const replaces = "replaces" in form.dataset;
const waiting = new Map(); // from a line to its file
const target = new URL(form.dataset.target, location);
let isSending = false;

// Only the blob that was seen is replaced. A null one has no ETag.
async function etagAt(version) {
  const reply = await fetch(version ? `${target}&version=${version}` : target, { method: "HEAD", cache: "no-store" }).catch(() => null);
  return reply?.headers.get("ETag") ?? "*";
}
let seen = replaces && etagAt(form.dataset.replaces);

// The row may have a new id now.
function follow({ key_value = target.searchParams.get("key_value"), version }) {
  const address = new URL(location);
  for (const each of [target, address]) each.searchParams.set("key_value", key_value);
  address.searchParams.set("version", version);
  history.replaceState(null, "", address);
  document.getElementById("key-value").textContent = key_value;
  seen = etagAt(version);
}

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

// JSON is passed on as it was typed, so that long integers keep their digits. The server refuses what does not fit.
function asJson({ value, dataset }) {
  try {
    if ("json" in dataset && JSON.parse(value) !== undefined) return value;
  } catch {}
  return JSON.stringify(value);
}

async function sendOne(line, file) {
  const [bar, state, inputs] = [line.querySelector("progress"), line.querySelector("[role=status]"), [...line.querySelectorAll("[data-column]")]];
  const values = inputs.filter((input) => input.value).map((input) => `${JSON.stringify(input.dataset.column)}: ${asJson(input)}`);
  const url = `${target}&${new URLSearchParams({ values: `{${values}}` })}`;
  const headers = { "X-CSRFToken": form.dataset.token, ...(replaces && { "If-Match": await seen }) };
  const say = (textContent, className) => Object.assign(state, { textContent, className });
  Object.assign(bar, { max: file.size || 1, value: 0, hidden: false });
  say("Sending", "muted");
  try {
    const stored = await send("PUT", url, file, headers, (sent) => {
      bar.value = sent;
      if (sent === file.size) say("Storing", "muted");
    });
    if (replaces) follow(stored);
    say(`Stored in version ${stored.version}`, "badge good");
    waiting.delete(line);
    for (const input of inputs) input.disabled = true;
  } catch (error) {
    const now = replaces && error.cause === 412 ? await etagAt() : "*";
    if (now === "*") say(error.message, "field-error");
    else {
      seen = now;
      say("The blob has changed since you saw it, so nothing was stored. Press Replace again to overwrite ", "field-error");
      state.append(Object.assign(document.createElement("a"), { href: target, target: "_blank", textContent: "the present one" }), ".");
    }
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

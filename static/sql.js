// The SQL editor: completion, parameters, running, canceling and history.

const HISTORY_LENGTH = 50;
const ERASURE = /\berase\s+from\b/i;
const MAX_KEPT_LENGTH = 20000;
const MAX_URL_LENGTH = 4000;
const WORDS = `SELECT FROM WHERE GROUP ORDER HAVING LIMIT JOIN WITH DISTINCT VERSION INSERT VALUES UPDATE DELETE MERGE
  USING MATCHED CREATE ALTER DROP TABLE SCHEMA INDEX BRANCH OPTIMIZE VACUUM CHECKPOINT PUBLISH SHOW DESCRIBE EXPLAIN
  match vector_search hybrid_search _score _distance _relevance_score`.split(/\s+/);

const form = document.getElementById("statement");
const [run, cancel, outcome, menu] = ["run", "cancel", "outcome", "history"].map((id) => document.getElementById(id));
const tables = JSON.parse(document.getElementById("table-names").textContent);
const historyKey = `lancegate sql history of ${form.dataset.user}`;

ace.config.set("useStrictCSP", true);
const editor = ace.edit("editor", {
  mode: "ace/mode/sql",
  value: form.elements.sql.value,
  placeholder: "SELECT * FROM lance.public.docs LIMIT 20",
  textInputAriaLabel: "Statement",
  enableKeyboardAccessibility: true,
  showPrintMargin: false,
  highlightActiveLine: false,
  highlightGutterLine: false,
  showFoldWidgets: false,
  behavioursEnabled: false,
  tabSize: 2,
  wrap: true,
});
editor.renderer.setScrollMargin(8, 8);
editor.renderer.setPadding(10);
editor.commands.addCommand({ name: "run", bindKey: { win: "Ctrl-Enter", mac: "Cmd-Enter|Ctrl-Enter" }, exec: () => run.click() });
editor.focus();
editor.navigateFileEnd();

// Completion

const knownColumns = new Map();

function columnsOf(table) {
  if (!knownColumns.has(table)) {
    const asked = fetch(`${form.dataset.columns}?${new URLSearchParams({ table })}`).then((reply) => reply.json());
    knownColumns.set(table, asked.then(({ columns }) => columns).catch(() => []));
  }
  return knownColumns.get(table);
}

async function completions() {
  const words = new Set(editor.getValue().split(/[\s,()']+/));
  const named = tables.filter((name) => words.has(name) || words.has(name.replace(/^lance\.(public\.)?/, "")));
  const columns = new Set((await Promise.all(named.map(columnsOf))).flat());
  const quoted = (name) => (/^[a-z_]\w*$/i.test(name) ? name : `"${name.replaceAll('"', '""')}"`);
  return [
    ...[...columns].map((name) => ({ caption: name, value: quoted(name), meta: "column", score: 3 })),
    ...tables.map((name) => ({ caption: name, value: name.replace(/(?<=^|\.)[\w-]+(?=\.|$)/g, quoted), meta: "table", score: 2 })),
    ...WORDS.map((value) => ({ value, meta: "keyword", score: 1 })),
  ];
}

const completer = { getCompletions: (...given) => completions().then((found) => given.at(-1)(null, found)) };
editor.setOptions({ enableBasicAutocompletion: [completer] });

// Parameters. Each has a field, and the hidden one holds them all as JSON.

const PARAMETER = /'[^']*'|"[^"]*"|--.*|\/\*[^]*?\*\/|\$\{?(\w+)|(\?)/g;
const MAX_FIELDS = 100;
const fields = document.querySelector("#values > div");
const typed = new Map();

function parses(text) {
  try {
    return JSON.parse(text) !== undefined;
  } catch {
    return false;
  }
}

if (parses(form.elements.parameters.value)) {
  // Read as raw text where the browser can, so that long integers keep their digits.
  const given = JSON.parse(form.elements.parameters.value, (_, value, raw) => (typeof value === "number" && raw ? JSON.rawJSON(raw.source) : value));
  for (const [name, value] of Object.entries(given ?? {})) {
    const isPlain = typeof value === "string" && value && !parses(value);
    typed.set(Array.isArray(given) ? String(Number(name) + 1) : name, isPlain ? value : JSON.stringify(value));
  }
}

function parametersIn(sql) {
  let position = 0;
  const names = [...sql.matchAll(PARAMETER)].map(([, name, mark]) => (mark ? String(++position) : name));
  return [...new Set(names.filter(Boolean))].slice(0, MAX_FIELDS);
}

function takeParameters() {
  const names = parametersIn(editor.getValue());
  if (names.join() !== fields.dataset.names) {
    fields.dataset.names = names.join();
    fields.parentElement.hidden = !names.length;
    fields.replaceChildren(...names.map(fieldFor));
  }
  const given = names.filter((name) => typed.get(name)).map((name) => [name, typed.get(name)]);
  const pairs = given.map(([name, text]) => `"${name}": ${parses(text) ? text : JSON.stringify(text)}`);
  form.elements.parameters.value = pairs.length ? `{${pairs.join(", ")}}` : "";
}

function fieldFor(name) {
  const input = Object.assign(document.createElement("input"), { className: "code", value: typed.get(name) ?? "", autocomplete: "off", spellcheck: false });
  input.addEventListener("input", () => {
    typed.set(name, input.value);
    takeParameters();
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    run.click();
  });
  const label = Object.assign(document.createElement("label"), { className: "field" });
  label.append(`$${name}`, input);
  return label;
}

takeParameters();
editor.on("change", takeParameters);

// Running

let start = { row: 0, column: 0 }; // of the text that was sent

function takeStatement() {
  const selected = editor.getSelectedText();
  start = selected ? editor.getSelectionRange().start : { row: 0, column: 0 };
  form.elements.sql.value = selected || editor.getValue();
  keepInAddress();
}

function keepInAddress() {
  const { value } = form.elements.parameters;
  const address = `${form.dataset.page}?${new URLSearchParams({ sql: editor.getValue(), ...(value && { parameters: value }) })}`;
  window.history.replaceState(null, "", address.length < MAX_URL_LENGTH && !ERASURE.test(editor.getValue()) ? address : form.dataset.page);
}

if (location.pathname !== form.dataset.page) keepInAddress(); // an export has failed
let typing;
editor.on("change", () => {
  clearTimeout(typing);
  typing = setTimeout(keepInAddress, 400);
});

form.addEventListener("submit", takeStatement);
form.addEventListener("formdata", ({ formData }) => formData.set("whole_text", editor.getSelectedText() && editor.getValue()));

run.addEventListener("htmx:configRequest", (event) => {
  takeStatement();
  const sql = form.elements.sql.value;
  if (!sql.trim()) return event.preventDefault();
  form.elements.query_id.value = crypto.getRandomValues(new Uint32Array(4)).join("-");
  Object.assign(event.detail.parameters, { sql, query_id: form.elements.query_id.value });
  remember(sql);
  setRunning(true);
});
run.addEventListener("htmx:afterRequest", (event) => {
  setRunning(false);
  if (event.detail.successful) return pointAtError();
  const notice = Object.assign(document.createElement("p"), { className: "notice error", role: "alert" });
  notice.textContent = "The server gave no answer. If the statement was a write, look at the table before you repeat it.";
  outcome.replaceChildren(notice);
});

function setRunning(isRunning) {
  cancel.hidden = !isRunning;
  outcome.ariaBusy = isRunning;
}

function pointAtError() {
  const [, line, column] = outcome.querySelector(".error")?.textContent.match(/^Syntax error at line (\d+), column (\d+)/) ?? [];
  if (!line) return;
  editor.gotoLine(start.row + Number(line), column - 1 + (line === "1" ? start.column : 0));
  editor.focus();
}

cancel.addEventListener("click", () => {
  const headers = { "X-CSRFToken": form.elements.csrfmiddlewaretoken.value };
  fetch(`${form.dataset.api}/${form.elements.query_id.value}/cancel`, { method: "POST", headers });
});

// History

function remembered() {
  return JSON.parse(localStorage.getItem(historyKey) ?? "[]");
}

// An erasure is not kept, nor is any earlier statement that quotes one of its strings.
function forgetValuesOf(sql) {
  const quoted = [...sql.matchAll(/'((?:[^']|'')+)'/g), ...form.elements.parameters.value.matchAll(/"([^"]+)"/g)];
  const others = remembered().filter((each) => !quoted.some(([, value]) => each.includes(value)));
  localStorage.setItem(historyKey, JSON.stringify(others));
}

function remember(sql) {
  if (ERASURE.test(sql)) return forgetValuesOf(sql);
  if (sql.length > MAX_KEPT_LENGTH) return;
  const others = remembered().filter((each) => each !== sql);
  localStorage.setItem(historyKey, JSON.stringify([sql, ...others].slice(0, HISTORY_LENGTH)));
}

function drawHistory() {
  const items = remembered().map((sql) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: sql, title: sql });
    button.addEventListener("click", () => {
      menu.open = false;
      editor.setValue(sql, 1);
      editor.focus();
    });
    const item = document.createElement("li");
    item.append(button);
    return item;
  });
  menu.querySelector("ul").replaceChildren(...items);
}

menu.addEventListener("toggle", drawHistory);
document.getElementById("forget").addEventListener("click", () => {
  localStorage.removeItem(historyKey);
  drawHistory();
});

// Fields that help: names of tables, rows that grow, and fields that only some choices need.

// A field with list="known-tables" offers the names that hold what is typed. With data-adds-to="ID", a chosen name
// becomes a line of that box.

const known = document.getElementById("known-tables");
let asking = null;

async function offerTables({ target }) {
  if (!known || target.list !== known) return;
  asking?.abort();
  asking = new AbortController();
  const address = `${known.dataset.source}?${new URLSearchParams({ q: target.value })}`;
  const { names } = await fetch(address, asking).then((reply) => reply.json()).catch(() => ({}));
  if (names) known.replaceChildren(...names.map((name) => new Option(name, name)));
}

function addLine(input) {
  const box = document.getElementById(input.dataset.addsTo);
  box.value = [...new Set([...box.value.split("\n"), input.value.trim()])].filter(Boolean).join("\n");
  input.value = "";
}

for (const type of ["focusin", "input"]) document.addEventListener(type, offerTables);
document.addEventListener("change", ({ target }) => {
  if (target.dataset.addsTo && [...known.options].some((each) => each.value === target.value)) addLine(target);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.dataset.addsTo) return;
  event.preventDefault();
  addLine(event.target);
});

// What has data-rows always ends with an empty row.

document.addEventListener("input", ({ target }) => {
  const last = target.closest("[data-rows]")?.lastElementChild;
  if (!last?.contains(target) || target.matches("select")) return;
  const next = last.cloneNode(true);
  for (const control of next.querySelectorAll("input, textarea")) control.value = "";
  last.after(next);
});
document.addEventListener("click", ({ target }) => target.closest("[data-removes-row]")?.parentElement.remove());

// A field with data-for-kinds shows only while the form's "kind" is one of those. A choice with data-hides hides the
// fields of those names while its value is that of data-hides-for.

function showWhatApplies() {
  for (const control of document.querySelectorAll("[data-for-kinds]")) {
    control.closest(".field").hidden = !control.dataset.forKinds.split(" ").includes(control.form.elements.kind.value);
  }
  for (const { form, value, dataset } of document.querySelectorAll("[data-hides]")) {
    for (const name of dataset.hides.split(" ")) {
      const field = form.querySelector(`[name=${name}]`)?.closest(".field");
      if (field) field.hidden = value === dataset.hidesFor;
    }
  }
}
showWhatApplies();
for (const type of ["change", "pageshow"]) addEventListener(type, showWhatApplies);

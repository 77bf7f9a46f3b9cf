// What every form needs: it is sent once, and what was typed in it outlives links, reloads and Back.

const LONGEST_QUERY = 6000;
const PATIENCE_MS = 5000;
const GUARDS = ["_shown", "_baseline"];
const TYPED = "lancegate typed";

const isReplyToPost = document.body.hasAttribute("data-posted");
const isPosted = (form) => form?.getAttribute("method") === "post";
const hidden = (name, value) => Object.assign(document.createElement("input"), { type: "hidden", name, value });
const isTick = (control) => ["checkbox", "radio"].includes(control.type);
const typeable = (form) =>
  [...form.elements].filter((each) => each.name && each.matches("input, select, textarea") && !["hidden", "password", "file"].includes(each.type));

// Sending once. The server would not act twice either, but the first reply may carry a new session.

let sent = null;
addEventListener("pageshow", () => (sent = null));
addEventListener("input", () => (sent = null));
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail < 2 || !(button?.hasAttribute("hx-post") || isPosted(button?.form))) return;
  event.preventDefault();
  event.stopPropagation();
}, true);

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (form.hasAttribute("data-post-when-long")) chooseMethod(form);
  else if (isPosted(form) && !event.defaultPrevented) {
    if (sent?.form === form && sent.submitter === submitter && Date.now() - sent.at < PATIENCE_MS) return event.preventDefault();
    sent = { form, submitter, at: Date.now() };
    if (history.state?.guards) history.replaceState(null, "");
    keepTyped([...document.forms].filter((other) => other !== form));
  }
});

// A form is sent in the address, so that its page can be shared, unless that would be too long for proxies.
function chooseMethod(form) {
  form.elements.csrfmiddlewaretoken?.remove();
  form.method = new URLSearchParams(new FormData(form)).toString().length > LONGEST_QUERY ? "post" : "get";
  if (form.method === "get") return;
  const value = JSON.parse(document.body.getAttribute("hx-headers"))["X-CSRFToken"];
  form.append(hidden("csrfmiddlewaretoken", value));
}

// Ticks that are all set stand for "all", so they are left out of the address.
document.addEventListener("formdata", ({ target: form, formData }) => {
  for (const group of form.querySelectorAll("[data-all-by-default]")) {
    if (!group.querySelector("input:not(:checked)")) formData.delete(group.querySelector("input").name);
  }
}, true);

// A control with data-clears empties the one of that name when it changes.
document.addEventListener("change", ({ target }) => {
  if (target.dataset.clears) target.form.elements[target.dataset.clears].value = "";
});

// Links. One inside data-carry="ID" takes what is typed in that form along in its address, and one with data-post="ID"
// posts the form to its address.

function followed(event) {
  const link = event.target.closest("a[href]");
  const carried = document.getElementById(link?.closest("[data-carry]")?.dataset.carry);
  if (carried) {
    const [address, values] = [new URL(link.href), new FormData(carried)];
    for (const name of new Set(typeable(carried).map((each) => each.name))) {
      address.searchParams.delete(name);
      for (const value of values.getAll(name).filter(Boolean)) address.searchParams.append(name, value);
    }
    link.href = address;
  }
  if (link?.dataset.post && event.type === "click") {
    event.preventDefault();
    const form = document.getElementById(link.dataset.post);
    form.append(hidden("switch", ""));
    Object.assign(form, { action: link.href }).submit();
  }
}
for (const type of ["click", "auxclick", "contextmenu"]) document.addEventListener(type, followed);

// The reply to a post may name the address that shows the same, so that Back and reload lead there.
const address = document.querySelector("[data-address]")?.dataset.address;
if (address) history.replaceState(history.state, "", address);

// Reloads. A page is loaded again when a job ends, or when another of its forms is sent.

const touched = new Set();
addEventListener("input", ({ target }) => touched.add(target));
const placeOf = (control) => JSON.stringify([control.form.getAttribute("action"), control.name, isTick(control) && control.value]);

function keepTyped(forms) {
  const controls = forms.flatMap(typeable).filter((each) => touched.has(each) && each.id !== "jump");
  const values = controls.map((each) => [placeOf(each), isTick(each) ? each.checked : each.value]);
  if (values.length) sessionStorage.setItem(TYPED, JSON.stringify({ title: document.title, values }));
}

document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  if (detail.xhr.getResponseHeader("HX-Refresh")) keepTyped([...document.forms]);
});

const kept = JSON.parse(sessionStorage.getItem(TYPED));
sessionStorage.removeItem(TYPED);
if (kept?.title === document.title) {
  const values = new Map(kept.values);
  for (const control of [...document.forms].flatMap(typeable).filter((each) => values.has(placeOf(each)))) {
    control[isTick(control) ? "checked" : "value"] = values.get(placeOf(control));
    touched.add(control);
  }
}

// Back. The browser puts the old values into a page that is drawn anew, so they must bring their old guards along.

const guards = GUARDS.map((name) => [...document.getElementsByName(name)]);
const rememberGuards = () => history.replaceState({ guards: guards.map((inputs) => inputs[0]?.value ?? "") }, "");
if (guards[1].length) {
  const earlier = performance.getEntriesByType("navigation")[0]?.type === "back_forward" && history.state?.guards;
  if (earlier) guards.forEach((inputs, position) => inputs.forEach((input) => (input.value = earlier[position])));
  else if (!isReplyToPost) rememberGuards();
}

// Back to the reply to a post is the browser's own error page. Replacing its entry on leaving makes it a plain address.
if (isReplyToPost) {
  document.addEventListener("click", ({ target }) => target.closest("a[href]") && rememberGuards());
  document.addEventListener("formdata", ({ target }) => isPosted(target) && history.replaceState(null, ""), true); // scripts send forms too
}

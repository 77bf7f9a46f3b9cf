// What every page needs: the "/" shortcut, the drawer, menus, copy buttons, cut cells and inline media.
import "./forms.js";
import "./inputs.js";
import { watchBlobs } from "./media.js";

const drawer = document.getElementById("drawer");

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input, textarea, select, [contenteditable]");
  if (event.key === "/" && !typing && document.getElementById("jump")) {
    event.preventDefault();
    document.getElementById("fold").ariaExpanded = true;
    document.getElementById("jump").focus();
  }
  if (event.key === "Escape") closeMenus(null);
  if (event.target.closest(".jump")) moveAmongSuggestions(event);
});

document.addEventListener("click", (event) => {
  closeMenus(event.target.closest("details.menu"));
  if (event.target === drawer) drawer.close();
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
  const fold = event.target.closest("#fold");
  if (fold) fold.ariaExpanded = fold.ariaExpanded !== "true";
  openClicked(event.target);
});

// A picture or a cut cell opens its row. Where there is no row to open, it opens by itself.
function openClicked(target) {
  const holder = target.closest(".grid td, .stage");
  const isAsked = target.matches("img, [data-opens]");
  if (!holder || (!isAsked && (target.closest("a, button, select, input, video, audio") || !getSelection().isCollapsed))) return;
  const whole = holder.querySelector("template");
  if (whole) {
    document.getElementById("drawer-body").replaceChildren(whole.content.cloneNode(true));
    drawer.showModal();
  } else if (isAsked || isCut(holder)) {
    (holder.closest("tr, li").querySelector("[hx-target='#drawer-body']") ?? holder.querySelector(".blob a"))?.click();
  }
}

const isCut = (cell) => cell.scrollWidth > cell.clientWidth;

document.addEventListener("mouseover", ({ target }) => {
  const cell = target.closest("td");
  if (!cell || !isCut(cell)) return;
  cell.classList.add("cut");
  cell.title ||= cell.innerText.trim();
});

// While the server does not answer, nothing on the page claims to be running.

const POLL_TIMEOUT_MS = 15000;

document.addEventListener("htmx:configRequest", ({ detail }) => {
  if (detail.elt.getAttribute("hx-trigger")?.startsWith("every")) detail.timeout = POLL_TIMEOUT_MS;
});
for (const type of ["htmx:sendError", "htmx:timeout", "htmx:responseError"]) {
  document.addEventListener(type, ({ detail }) => {
    if (detail.xhr.status && detail.xhr.status < 500) return;
    for (const badge of document.querySelectorAll("[data-live]")) Object.assign(badge, { className: "badge warn", textContent: "unknown" });
    const notice = document.getElementById("unreachable");
    if (!notice.textContent) Object.assign(notice, { className: "notice error", textContent: "The server does not answer, so this page may be out of date." });
  });
}
document.addEventListener("htmx:beforeOnLoad", ({ detail }) => {
  if (detail.xhr.status < 400) Object.assign(document.getElementById("unreachable"), { className: "", textContent: "" });
});

function moveAmongSuggestions(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [...document.querySelectorAll("#jump, #suggestions a")];
  stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll("details.menu[open]")) menu.open = menu === except;
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(source);
  if (!navigator.clipboard) return; // browsers offer none over plain HTTP, and the text is left selected
  await navigator.clipboard.writeText(source.textContent.trim());
  button.querySelector("span")?.replaceChildren("Copied");
}

document.addEventListener("htmx:afterSwap", (event) => {
  if (event.target.id === "drawer-body" && !drawer.open) drawer.showModal();
  watchBlobs(event.target);
});
drawer?.addEventListener("close", () => document.getElementById("drawer-body").replaceChildren());

watchBlobs(document);

const tab = document.querySelector(".tabs [aria-current]");
if (tab) tab.parentElement.scrollLeft = tab.offsetLeft + tab.offsetWidth / 2 - innerWidth / 2;

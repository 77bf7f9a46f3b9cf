// What every page needs: the "/" shortcut, the drawer, menus, copy buttons and inline media.
import "./forms.js";
import { watchBlobs } from "./media.js";

const drawer = document.getElementById("drawer");

document.addEventListener("keydown", (event) => {
  const typing = event.target.closest("input, textarea, select, [contenteditable]");
  if (event.key === "/" && !typing && document.getElementById("jump")) {
    event.preventDefault();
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

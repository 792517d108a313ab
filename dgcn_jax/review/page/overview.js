// The grid of thumbnails, a page at a time, with its search, its filters and its selection.
import { addressOf, go, here, view } from "./address.js";
import { $, STATUSES, announce, badge, element, marked, number, plural, setText } from "./elements.js";
import { ask, session, thumbnail } from "./server.js";

const CONTROLS = { search: $("search"), status: $("by-status"), folder: $("by-folder"), sort: $("by-sort") };
const LONG_CAPTION = 250;
const grid = $("grid");
const selected = new Map(); // What stood for each entry when it was selected, by its id.
let tiles = new Map(); // By their entries' ids, in the order of the screen.
let listed = { page: 0 };
let lastChosen;
let lastOpened;
let lastAddress;
let scrolled = 0;
let turn = 0;

export const problem = $("overview-problem");

export async function open(reveal) {
  const own = ++turn;
  const address = addressOf({});
  const answer = await ask("overview", { ...view(), page: (parseInt(here().page) || 1) - 1 });
  const wasHidden = $("overview").hidden;
  if (own !== turn || !reveal()) return;
  if (JSON.stringify(view()) !== JSON.stringify(listed.view)) selected.clear();
  listed = { ...answer, view: view() };
  drawControls();
  drawGrid();
  if (address !== lastAddress) scrolled = 0;
  if (wasHidden || address !== lastAddress) $("sheet").scrollTop = scrolled;
  lastAddress = address;
  if (wasHidden) (tiles.get(history.state?.from.photo ?? lastOpened)?.link ?? $("search")).focus();
}

export async function refresh() {
  await open(() => !$("overview").hidden);
  return true;
}

function setOptions(select, options) {
  const key = JSON.stringify(options);
  if (select.key !== key) select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.key = key;
}

function drawControls() {
  const { counts } = session.summary;
  const { status, folder } = listed.view;
  const statuses = Object.keys(STATUSES).filter((one) => counts[one] || one === status);
  setOptions(CONTROLS.status, [["", "Any status"], ...statuses.map((one) => [one, `${STATUSES[one]} (${number(counts[one])})`])]);
  const folders = [...new Set([...listed.folders, folder])].filter(Boolean);
  setOptions(CONTROLS.folder, [["", "All folders"], ...folders.map((one) => [one, one])]);
  CONTROLS.folder.hidden = !folders.length;
  for (const [name, control] of Object.entries(CONTROLS)) {
    if (control.value !== listed.view[name]) control.value = listed.view[name];
  }
  const { total } = session.summary;
  setText($("found"), (listed.found < total ? `${number(listed.found)} of ` : "") + plural(total, "photo"));
  $("pages").hidden = listed.pages < 2;
  if (document.activeElement !== $("page")) $("page").value = listed.page + 1;
  $("page").max = listed.pages;
  $("page-count").textContent = `of ${number(listed.pages)}`;
  $("page-back").ariaDisabled = listed.page === 0;
  $("page-on").ariaDisabled = listed.page + 1 >= listed.pages;
}

function newTile(entry) {
  const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${entry.name}` });
  box.onclick = (event) => choose(entry.id, box.checked, event.shiftKey);
  const text = element("span", { className: "text" });
  const link = element("a", { onclick: () => void (lastOpened = entry.id) }, thumbnail(entry), text);
  return { box, text, link, item: element("li", {}, link, element("label", {}, box)) };
}

function drawGrid() {
  const [old, focused] = [tiles, document.activeElement];
  tiles = new Map();
  for (const entry of listed.entries) {
    const kept = old.get(entry.id);
    const tile = kept && kept.entry.picture === entry.picture ? kept : newTile(entry);
    tiles.set(entry.id, Object.assign(tile, { entry }));
    if (selected.get(entry.id) !== entry.shown) selected.delete(entry.id);
    tile.link.href = addressOf({ photo: entry.id });
    tile.text.replaceChildren(
      element("bdi", { className: "name", title: entry.name }, entry.name), " ",
      element("span", { className: "about" }, badge(entry.status), " ", entry.typed.length ? badge("unsaved") : "", " ",
        element("span", { className: "quiet" }, entry.score?.toFixed(2) ?? "")), " ",
      element("span", { className: "caption", dir: "auto" }, ...marked(entry.caption, entry.doubtful)));
  }
  grid.classList.toggle("wide", listed.entries.some((entry) => entry.caption.length > LONG_CAPTION));
  const items = [...tiles.values()].map((tile) => tile.item);
  if (items.length !== grid.children.length || items.some((item, n) => item !== grid.children[n])) {
    const hadFocus = grid.contains(focused);
    grid.replaceChildren(...items);
    if (hadFocus) (focused.isConnected ? focused : grid.querySelector("a"))?.focus({ preventScroll: true });
  }
  $("nothing").hidden = items.length > 0;
  drawSelection();
}

// Only an unchecked caption can be accepted.
const selectable = () => [...tiles.values()].filter((tile) => tile.entry.status === "unchecked");

function drawSelection() {
  for (const { box, entry } of tiles.values()) {
    box.checked = selected.has(entry.id);
    box.parentNode.hidden = entry.status !== "unchecked";
  }
  const own = selectable();
  const count = own.filter((tile) => tile.box.checked).length;
  Object.assign($("select-page"), {
    disabled: !own.length, checked: count > 0 && count === own.length, indeterminate: count > 0 && count < own.length,
  });
  $("accept-selected").disabled = $("deselect").hidden = !selected.size;
  $("accept-selected").textContent = `Accept ${selected.size ? `${number(selected.size)} ` : ""}selected`;
}

function select(some, isChosen) {
  for (const { entry } of some) isChosen ? selected.set(entry.id, entry.shown) : selected.delete(entry.id);
  drawSelection();
  $("spoken").textContent = `${number(selected.size)} selected`;
}

function choose(id, isChosen, isRange) {
  const own = selectable();
  const [from, to] = [isRange ? lastChosen : id, id].map((one) => own.findIndex((tile) => tile.entry.id === one));
  if (to >= 0) select(from < 0 ? [own[to]] : own.slice(Math.min(from, to), Math.max(from, to) + 1), isChosen);
  lastChosen = id;
}

async function acceptSelected() {
  const request = { ids: [...selected.keys()], texts: [...selected.values()] };
  $("accept-selected").disabled = true;
  problem.textContent = "";
  try {
    announce(`Accepted ${plural((await ask("accept", request)).count, "caption")}.`);
    selected.clear();
  } catch (error) {
    problem.textContent = `Nothing was accepted. ${error.message}`;
    if (error.status === 409) for (const id of request.ids) tiles.has(id) || selected.delete(id);
  }
  await refresh().catch(drawSelection);
  $("select-page").focus();
}

function turnTo(page) {
  if (page >= 0 && page < listed.pages) go(addressOf({ screen: "overview", page: page && page + 1 }));
}

export const ownsUndo = () => document.activeElement.matches("input:not([type=checkbox])") && Boolean(document.activeElement.value);

export function onKey({ key, target, shiftKey, altKey, ctrlKey, metaKey }) {
  if (altKey || ctrlKey || metaKey || target.matches("select, [type=number]")) return false;
  const own = [...tiles.values()];
  const place = own.findIndex((tile) => tile.item.contains(target));
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  if (key === "PageDown" || key === "PageUp") turnTo(listed.page + (key === "PageDown" ? 1 : -1));
  else if (key === "/" && target !== $("search")) $("search").select();
  else if (key === "ArrowDown" && target === $("search")) own[0]?.link.focus();
  else if (place >= 0 && step) own[place + step]?.link.focus();
  else if (place >= 0 && key === " " && target === own[place].link) choose(own[place].entry.id, !own[place].box.checked, shiftKey);
  else return false;
  return true;
}

for (const [name, control] of Object.entries(CONTROLS)) {
  // Each letter of a search is no step for Back.
  control.oninput = () => go(addressOf({ screen: "overview", page: 0, [name]: control.value }), name === "search" && Boolean(view().search));
}
$("sheet").onscroll = () => void ($("overview").hidden || (scrolled = $("sheet").scrollTop));
$("page").onchange = () => turnTo($("page").valueAsNumber - 1);
$("page-back").onclick = () => turnTo(listed.page - 1);
$("page-on").onclick = () => turnTo(listed.page + 1);
$("select-page").onclick = (event) => select(selectable(), event.target.checked);
$("deselect").onclick = () => {
  selected.clear();
  drawSelection();
  $("select-page").focus();
};
$("accept-selected").onclick = acceptSelected;

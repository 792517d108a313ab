// Shows the screen that the address names, and keeps it in step with the file.
import { addressOf, go, here } from "./address.js";
import "./dialogs.js";
import { $, announce, number, plural, setText } from "./elements.js";
import * as finish from "./finish.js";
import * as overview from "./overview.js";
import * as photo from "./photo.js";
import { ask, session } from "./server.js";

const SCREENS = { photo, overview, finish };
const POLL = 1000; // Milliseconds.
let screen; // The one that is shown.
let drawn; // The version of the review that it shows.
let turn = 0;

async function open() {
  const own = ++turn;
  const name = Object.hasOwn(SCREENS, here().screen) ? here().screen : "photo";
  const reveal = () => {
    if (own !== turn) return false;
    [screen, drawn] = [SCREENS[name], session.summary.version];
    if (screen !== photo) photo.leave();
    screen.problem.textContent = "";
    for (const other of Object.keys(SCREENS)) {
      $(other).hidden = other !== name;
      $(`to-${other}`).ariaCurrent = other === name ? "page" : null;
    }
    return true;
  };
  try {
    await SCREENS[name].open(reveal);
  } catch (error) {
    if (error.status === 409 && name === "photo") go(addressOf({ screen: "overview" }), true);
    else drawn = screen = undefined; // The next poll tries again.
    announce(error.message);
  }
}

function drawHeader() {
  for (const name of Object.keys(SCREENS)) $(`to-${name}`).href = addressOf({ screen: name !== "photo" && name });
  if (!session.summary) return;
  const { name, total, counts, lost } = session.summary;
  const place = here().photo ?? { overview: "Overview", finish: "Finish" }[here().screen] ?? "Review";
  document.title = `${place} · ${name}`;
  setText($("file"), name);
  $("bar").value = 1 - counts.unchecked / (total - counts.missing) || 0;
  setText($("progress"), counts.unchecked ? `${number(counts.unchecked)} left to check` : "None left to check");
  $("lost-banner").hidden = !lost;
  setText($("lost-count"), lost ? `${name} has lost ${number(lost)} of your decisions.` : "");
}

let isFollowing = false;

async function follow() {
  if (isFollowing || document.hidden) return;
  isFollowing = true;
  try {
    const { version } = (await ask("summary")).summary;
    setText($("trouble"), "");
    if (!screen) await open();
    else if (version !== drawn && (await screen.refresh())) drawn = version;
  } catch (error) {
    if (error.status === 409) await open(); // Its photo is no longer listed.
    else setText($("trouble"), error.message);
  }
  isFollowing = false;
}

let isUndoing = false;

async function undo() {
  if (isUndoing) return;
  isUndoing = true;
  try {
    await photo.idle();
    const { count, id, name } = await ask("undo");
    announce(`Undid the last decision, on ${count > 1 ? plural(count, "caption") : name}.`);
    if (count === 1 && screen !== overview) go(addressOf({ photo: id }));
    else await open();
  } catch (error) {
    announce(error.message);
  }
  isUndoing = false;
}

document.onkeydown = (event) => {
  const isForInputMethod = event.isComposing || event.keyCode === 229;
  if (isForInputMethod || !event.key || !screen || document.querySelector("dialog[open]")) return;
  const isUndo = event.key.toLowerCase() === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey;
  if (isUndo && !screen.ownsUndo?.()) {
    event.preventDefault();
    if (!event.repeat) undo();
  } else if (screen.onKey?.(event)) event.preventDefault();
};
document.onclick = (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  announce("");
  go(link.search || "?");
};
$("undo").onclick = undo;
session.addEventListener("summary", drawHeader);
addEventListener("addresschange", drawHeader);
addEventListener("popstate", drawHeader);
addEventListener("popstate", open);
addEventListener("focus", follow);
document.addEventListener("visibilitychange", follow);
document.addEventListener("close", follow, true);
isFollowing = true;
await open();
isFollowing = false;
setInterval(follow, POLL);

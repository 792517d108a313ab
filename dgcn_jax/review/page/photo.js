// The screen with one photo and its caption.
import { addressOf, go, here, note, view } from "./address.js";
import { $, STATUSES, announce, badge, element, number } from "./elements.js";
import * as editor from "./field.js";
import { ask, get, pictureOf, session } from "./server.js";
import { showPicture, toggleZoom } from "./viewer.js";

const GLANCE = 250; // Milliseconds. A key that comes sooner was meant for the photo before.
const DOUBLE_CLICK = 800;
const { field } = editor;
let entry;
let shownAt = 0;
let decidesAt = 0; // When a caption that replaced another unasked will have been seen.
let asking; // For the facts.
let work = null; // What is under way.

export const problem = $("problem");

// It changes nothing until the photo is ready, so that no caption stands beside another's photo.
async function show(next, reveal) {
  const picture = await pictureOf(next, "screen").catch((error) => error);
  if (reveal() === false) return;
  const isNew = entry?.id !== next.id || entry.picture !== next.picture || !$("viewer").firstChild;
  if (isNew) showPicture(next, picture);
  describe(next);
  editor.edit(next);
  shownAt = performance.now();
  const state = `${STATUSES[entry.status]}, ${$("place").textContent}`;
  $("spoken").textContent = `${entry.name}. ${state}. ${field.value}`;
  showFacts(entry.id);
  if (entry.coming) pictureOf(entry.coming, "screen");
}

function describe(next) {
  entry = next;
  $("name").textContent = $("name").title = entry.name;
  badge(entry.status, $("status"));
  $("score").textContent = entry.score === null ? "" : `Score ${entry.score.toFixed(2)}`;
  $("place").textContent = `${number(entry.place + 1)} of ${number(entry.among)}`;
  for (const side of ["previous", "next"]) $(side).href = addressOf({ photo: entry[side] });
  $("uncheck").hidden = !entry.can_uncheck;
}

async function showFacts(id) {
  $("known").hidden = true;
  asking?.abort(); // A large table takes seconds, and each request that waits holds a connection.
  const { signal } = (asking = new AbortController());
  const facts = await get(`facts?${new URLSearchParams({ id })}`, { signal })
    .then((reply) => reply.json())
    .catch((error) => ({ lines: $("zoom").hidden ? [] : [["Unread", error.message]], people: [] }));
  if (signal.aborted) return;
  $("known").hidden = !facts.lines.length;
  $("facts").replaceChildren(...facts.lines.flatMap(([label, value]) =>
    [element("dt", {}, label), element("dd", { dir: "auto" }, value)]));
  editor.know(facts);
}

// Of the address. With no photo in it, the first that is left.
export function open(reveal) {
  return inTurn(async () => {
    const { photo: id } = here();
    const { entry: next } = await ask(id ? "entry" : "following", { ...view(), id });
    if (!next) return go(addressOf({ screen: session.summary.counts.missing ? "overview" : "finish" }), true);
    await show(next, () => reveal() && note(addressOf({ photo: next.id }), true));
  });
}

// After the file has changed.
export async function refresh() {
  if (work) return false;
  const before = entry;
  const { entry: now } = await ask("entry", { ...view(), id: entry.id });
  if (work || entry !== before) return false;
  if (now.shown === entry.shown) describe(now);
  else {
    await inTurn(showChanged);
    announce("This caption has changed. This is what the file now says.");
  }
  return true;
}

// Any typing goes among the other captions, so that the field shows the file's.
async function showChanged() {
  await editor.sent();
  await show((await ask("entry", { ...view(), id: entry.id })).entry, () => {});
  editor.takeSaved();
  decidesAt = performance.now() + 2 * GLANCE;
}

function moveTo(next) {
  const address = here();
  const isStillHere = () => here().photo === address.photo;
  return show(next, () => isStillHere() && note(addressOf({ photo: next.id })));
}

async function change(question, request) {
  try {
    return await ask(question, { ...view(), id: entry.id, shown: entry.shown, ...request });
  } catch (error) {
    if (error.status === 409) await showChanged().catch(() => {});
    throw new Error(`Not saved. ${error.message}`);
  }
}

async function decide(caption) {
  const { entry: next, decided, summary } = await change("decide", { caption });
  const verb = !decided.caption ? "Dropped" : decided.caption === entry.caption ? "Accepted" : "Saved";
  if (next) await moveTo(next);
  else go(addressOf({ screen: summary.counts.unchecked ? "overview" : "finish" }));
  decidesAt = performance.now() + GLANCE;
  announce(`${verb} the caption of ${decided.name}.`);
}

const decisions = {
  accept() {
    if (!field.value.trim()) throw new Error("Type a caption first. To have none, choose Drop.");
    return decide(editor.caption());
  },
  drop: () => decide(""),
  async uncheck() {
    await show((await change("uncheck")).entry, () => {});
    announce(`Took back the decisions on ${entry.name}.`);
  },
};

const moves = {
  async skip() {
    const { entry: next } = await ask("following", { ...view(), id: entry.id });
    announce(next ? "" : "There is no other to check.");
    if (next) await moveTo(next);
  },
  back: () => (history.state?.from.photo ? history.back() : go($("previous").href)),
};

// One thing at a time, each after all that was typed has been kept.
function inTurn(action) {
  const start = () => editor.holdingKeys(() => editor.sent().then(action));
  const own = work ? idle().then(start) : start();
  work = own;
  return own.finally(() => void (work = work === own ? null : work));
}

export const idle = () => Promise.allSettled([work]);

function run(action) {
  problem.textContent = "";
  inTurn(action).catch((error) => void (problem.textContent = error.message));
}

// Only on a caption that a person has had the time to see.
function runDecision(action, event) {
  const now = performance.now();
  if (work || event.repeat || (event.detail > 1 && now < shownAt + DOUBLE_CLICK)) return;
  if (now < decidesAt && !editor.isTouched) announce("Not decided, since this caption has only just appeared.");
  else run(action);
}

// Whether Ctrl+Z belongs to the field.
export const ownsUndo = () => editor.isTouched;

export function onKey(event) {
  const { key, target, shiftKey } = event;
  const isPlain = !(event.altKey || event.ctrlKey || event.metaKey);
  const isAtEnd = target === field && field.selectionStart === field.value.length;
  const hasSelection = field.selectionStart < field.selectionEnd;
  const isOnControl = Boolean(target.closest("button, a"));
  if (key === "Enter" && !shiftKey && !isOnControl) runDecision(decisions.accept, event);
  else if (key === "Delete" && shiftKey && isPlain && !hasSelection) runDecision(decisions.drop, event);
  else if (isPlain && !shiftKey && (key === "PageDown" || key === "PageUp")) {
    if (!(event.repeat && work)) run(key === "PageDown" ? moves.skip : moves.back);
  } else if (key === "F2") (toggleZoom() ? $("viewer") : field).focus();
  else if (key === "Escape") go(addressOf({ screen: "overview" }));
  else if (key === "ArrowDown" && isPlain && !shiftKey && isAtEnd) return !work && editor.takeNext();
  else {
    const isTyped = [...key].length === 1 ? isPlain || key === "v" : ["Backspace", "Dead"].includes(key);
    if (isTyped && !(key === " " && isOnControl)) field.focus({ preventScroll: true });
    return false;
  }
  return true;
}

export function leave() {
  $("viewer").replaceChildren();
}

for (const [id, action] of Object.entries(decisions)) $(id).onclick = (event) => runDecision(action, event);
for (const [id, action] of Object.entries(moves)) $(id).onclick = () => run(action);
// A click on the photo or on a button leaves the cursor in the caption.
$("photo").onmousedown = (event) => {
  if (!event.target.closest(".stage, button")) return;
  event.preventDefault();
  editor.focus();
};

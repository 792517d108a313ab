// The caption's field, with its marks and the captions that it could take instead.
// Each text that a person types is sent to the server at once, so that nothing can lose it.
import { $, anyOf, element, marked } from "./elements.js";
import { ask } from "./server.js";

export const field = $("caption");
let entry;
let saved = ""; // The entry's caption as a field spells it.
let typed = []; // The person's own versions. The newest is last.
let isTyping = false; // Whether the field holds the newest, so that typing changes that.
let names = []; // Each known name, with the words of each way to say it.
let early = null; // While the next photo is on its way, the keys that are meant for it.
let isTouch = false; // After a tap, focus on the field would raise a keyboard over the photo.
export let isTouched = false;

const spelt = (text) => text.replace(/\r\n?/g, "\n");
const fold = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const wordsOf = (text) => fold(text).split(/[\s,]+/).filter(Boolean);

// As the file has it, unless it was changed.
export const caption = () => (field.value === saved ? entry.caption : field.value);

export function edit(next) {
  [entry, saved, names, isTouched] = [next, spelt(next.caption), [], false];
  typed = (unsent.get(entry.id) ?? entry.typed).filter((text) => text !== saved);
  if (typed.length < entry.typed.length) keep();
  write(typed.at(-1) ?? saved);
  field.parentNode.scrollTop = 0;
}

export function know({ people, place }) {
  names = people.map((name) => ({ name, ways: [wordsOf(name)] }));
  if (place) names.push({ name: place, ways: place.split(",").map(wordsOf).filter((way) => way.length) });
  draw();
}

export function focus() {
  if (!isTouch && !document.querySelector("dialog[open]")) field.focus({ preventScroll: true });
}

function write(text) {
  field.value = text;
  isTyping = text === typed.at(-1);
  focus();
  field.setSelectionRange(text.length, text.length);
  draw();
}

function choices() {
  const all = [
    ...typed.toReversed().map((text) => [text, "Typed, not saved"]),
    ...entry.alternatives.map((text) => [spelt(text), "Alternative"]),
    ...entry.earlier.map((text) => [spelt(text), "Earlier"]),
  ].filter(([text], n, list) => text !== saved && n === list.findIndex(([x]) => x === text));
  return saved ? [...all, [saved, "In the file"]] : all;
}

function take(text) {
  isTouched = true;
  write(text);
  $("spoken").textContent = text;
}

export const takeSaved = () => write(saved);

// Returns false if there is none.
export function takeNext() {
  const texts = choices().map(([text]) => text);
  const next = texts[(texts.indexOf(field.value) + 1) % texts.length] ?? field.value;
  if (next === field.value) return false;
  take(next);
  return true;
}

function insert(name) {
  const { value, selectionStart: start, selectionEnd: end } = field;
  const before = /\S$/.test(value.slice(0, start)) ? " " : "";
  const after = /^[\p{L}\p{N}]/u.test(value.slice(end)) ? " " : "";
  field.setRangeText(before + name + after, start, end, "end");
  focus();
  onInput();
}

function draw() {
  const text = field.value;
  const doubtful = entry.doubtful.filter((word) => anyOf([word]).test(text));
  $("marks").replaceChildren(...marked(text, doubtful), "\n");
  $("doubtful").hidden = !doubtful.length;
  $("doubtful-words").replaceChildren(...doubtful.flatMap((word) => [element("mark", {}, word), " "]));

  const says = (words) => words.every((word) => anyOf([word]).test(fold(text)));
  const lacking = names.filter(({ ways }) => !ways.some(says));
  $("lacks").hidden = !lacking.length;
  $("lacks-names").replaceChildren(...lacking.map(({ name }) =>
    element("button", { title: "Put it at the cursor", dir: "auto", onclick: () => early || insert(name) }, name)));

  const others = choices().filter(([other]) => other !== text);
  $("others").hidden = !others.length;
  $("alternatives").replaceChildren(...others.map(([other, kind]) => element("li", {},
    element("button", { onclick: () => early || take(other) },
      element("span", { dir: "auto" }, other), " ", element("small", {}, kind)))));

  $("verb").textContent = text && text === saved ? "Accept" : "Save";
  $("discard").hidden = !typed.length;
}

function onInput() {
  if (isTyping) typed.pop();
  isTyping = Boolean(field.value.trim()) && field.value !== saved;
  if (isTyping) typed = [...typed.filter((text) => text !== field.value), field.value];
  isTouched = true;
  keep();
  draw();
}

const unsent = new Map(); // By their entries' ids.
let sending = Promise.resolve();

function keep() {
  unsent.set(entry.id, [...typed]);
  sent();
}

export function sent() {
  return (sending = sending.then(send));
}

async function send() {
  for (const [id, texts] of [...unsent]) {
    try {
      await ask("typed", { id, texts }, { keepalive: texts.join().length < 10_000 });
      if (unsent.get(id) === texts) unsent.delete(id);
    } catch (error) {
      $("problem").textContent = `What you type now is not kept, so copy it. ${error.message}`;
    }
  }
}

// While `work` runs, typing is held back. It goes to the caption that is then on the screen.
export async function holdingKeys(work) {
  early = [];
  try {
    await work();
  } finally {
    const keys = early;
    early = null;
    for (const { text, isDeletion, isAll } of keys) {
      const start = isAll ? 0 : Math.max(field.selectionStart - isDeletion, 0);
      field.setRangeText(text, start, isAll ? field.value.length : field.selectionEnd, "end");
    }
    if (keys.length) onInput();
  }
}

field.oninput = onInput;
field.onbeforeinput = (event) => {
  if (!early) return;
  event.preventDefault();
  const { length } = field.value;
  const isAll = length > 0 && field.selectionEnd - field.selectionStart === length;
  early.push({ text: event.data ?? "", isDeletion: /^delete.*Backward/.test(event.inputType), isAll });
  if (isAll) field.setSelectionRange(length, length);
};
$("discard").onclick = () => {
  typed = [];
  keep();
  takeSaved();
};
addEventListener("pointerdown", (event) => void (isTouch = event.pointerType === "touch"));
addEventListener("keydown", () => void (isTouch = false), true);
addEventListener("pagehide", send);
addEventListener("beforeunload", (event) => unsent.size && $("problem").textContent && event.preventDefault());

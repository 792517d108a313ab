// Shows one row at a time. Users' text is only ever set as text, never as markup.
const $ = (id) => document.getElementById(id);
const field = $("caption");
const count = (number) => number.toLocaleString("en");

let queue = []; // Whether the row in each place is unchecked.
const rows = new Map(); // By their places, those that were fetched.
let place = 0;
let row; // The one in that place.
const trail = []; // The places that Back returns to.
let shown = ""; // The row's caption as the field spells it.
let draft = ""; // What the field held before an alternative replaced it.
let fetched = new Map(); // By their places, the photos and facts of this row and the next.
let busy = false;
let isTouch = false; // After a tap, focus on the field would raise a keyboard over the photo.

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text, dir: "auto" });
}

async function ask(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Error("dgcn review has stopped. Start it again, and open its new address.");
  });
  if (!reply.ok) throw Object.assign(new Error(), await reply.json());
  return reply;
}

function asRow([image, caption, unchecked, score, alternatives]) {
  return { image, caption, unchecked, score, alternatives };
}

async function rowAt(n) {
  if (!rows.has(n)) rows.set(n, asRow(await (await ask(`entry/${n}`)).json()));
  return rows.get(n);
}

async function photoOf(image, query) {
  const photo = Object.assign(new Image(), { alt: `The photo ${image}` });
  try {
    photo.src = URL.createObjectURL(await (await ask(`photo?${query}`)).blob());
    await photo.decode();
    return photo;
  } catch (error) {
    return element("p", error.message);
  } finally {
    URL.revokeObjectURL(photo.src);
  }
}

async function partsAt(n) {
  const { image } = await rowAt(n);
  const query = new URLSearchParams({ image });
  const facts = ask(`facts?${query}`).then((reply) => reply.json()).catch(() => []);
  return { photo: await photoOf(image, query), facts };
}

// The first unchecked row from `start` on, else the first of all, else -1.
function unchecked(start) {
  const found = queue.indexOf(true, start);
  return found < 0 ? queue.indexOf(true) : found;
}

function write(text) {
  field.value = text;
  if (!isTouch) field.focus({ preventScroll: true });
  field.setSelectionRange(field.value.length, field.value.length);
  nameAction();
}

function nameAction() {
  $("verb").textContent = field.value === shown ? "Accept" : "Save";
}

function take(text) {
  if (!row.alternatives.includes(field.value)) draft = field.value;
  write(text ?? draft);
  $("spoken").textContent = field.value;
}

// Changes nothing until the photo is ready, so that no caption stands beside another's photo.
async function show(next, news = "") {
  const parts = (await fetched.get(next)) ?? (await partsAt(next));
  [place, row] = [next, rows.get(next)];
  $("photo").replaceChildren(parts.photo);
  const left = queue.filter(Boolean).length;
  const state = row.unchecked ? "Unchecked" : row.caption ? "Checked" : "Dropped";
  const standing = `${state}, ${count(place + 1)} of ${count(queue.length)}`;
  $("progress").textContent = left ? `${count(left)} left to check` : "Every caption is checked";
  $("name").textContent = row.image;
  $("standing").textContent = standing + (row.score === null ? "" : `, score ${row.score}`);
  $("news").textContent = news + (left ? "" : " Every caption is checked.");
  $("spoken").textContent = `${row.image}. ${standing}. ${row.caption}`;
  field.value = row.caption;
  write((shown = draft = field.value));

  $("others").hidden = !row.alternatives.length;
  $("alternatives").replaceChildren(...row.alternatives.map((text) => {
    const item = document.createElement("li");
    item.appendChild(element("button", text)).onclick = () => busy || take(text);
    return item;
  }));
  $("facts").replaceChildren();
  parts.facts.then((facts) => {
    const terms = facts.flatMap(([label, value]) => [element("dt", label), element("dd", value)]);
    if (place === next) $("facts").replaceChildren(...terms);
  });

  const coming = unchecked(place + 1);
  fetched = new Map([[place, parts]]);
  if (coming >= 0 && coming !== place) fetched.set(coming, partsAt(coming).catch(() => null));
}

// What a decision replaces stays on offer, so that it can be undone.
function offer(text) {
  if (text && !row.alternatives.includes(text)) row.alternatives.unshift(text);
  row.alternatives = row.alternatives.filter((other) => other !== row.caption);
}

async function decide(caption) {
  const before = row.caption;
  const body = JSON.stringify({ image: row.image, shown: before, caption });
  try {
    const saved = asRow(await (await ask("decision", { method: "POST", body })).json());
    row.caption = saved.caption;
    row.unchecked = queue[place] = false;
    offer(before);
  } catch (error) {
    if (error.now) await showChanged(asRow(error.now), caption);
    throw new Error(`Not saved. ${error.message}`);
  }
  const verb = !row.caption ? "Dropped" : row.caption === before ? "Accepted" : "Corrected";
  const next = unchecked(place + 1);
  if (next >= 0) trail.push(place);
  await show(next < 0 ? place : next, `${verb} the caption of ${row.image}.`);
}

function showChanged(now, unsaved) {
  queue[place] = Object.assign(row, now).unchecked;
  offer(unsaved);
  return show(place, "This is what the file now says. Yours is among the alternatives.");
}

// An edit that is left unsaved also stays on offer.
function leave(next) {
  if (field.value !== shown) offer(field.value);
  return show(next);
}

const actions = {
  accept: () => decide(field.value === shown ? row.caption : field.value),
  drop: () => decide(""),
  back: () => leave(trail.pop() ?? Math.max(place - 1, 0)),
  skip: () => {
    trail.push(place);
    return leave((place + 1) % queue.length);
  },
};

async function run(action) {
  if (busy) return;
  busy = field.readOnly = true;
  $("problem").textContent = "";
  try {
    await action();
  } catch (error) {
    $("problem").textContent = error.message;
  }
  busy = field.readOnly = false;
}

function actionOf(event) {
  const { alternatives } = row;
  const inField = event.target === field;
  const isAtEnd = inField && field.selectionStart === field.value.length;
  const hasSelection = field.selectionStart < field.selectionEnd;
  if (event.isComposing || event.keyCode === 229) return null; // The key belongs to an input method.
  if (event.key === "Enter" && !event.target.closest("button")) return actions.accept;
  if (event.altKey || event.ctrlKey || event.metaKey) return null;
  if (event.shiftKey) return event.key === "Delete" && !hasSelection ? actions.drop : null;
  if (event.key === "ArrowDown" && isAtEnd && alternatives.length) {
    return () => take(alternatives[alternatives.indexOf(field.value) + 1]);
  }
  return { PageUp: actions.back, PageDown: actions.skip }[event.key];
}

await run(async () => {
  queue = await (await ask("queue")).json();
  await show(Math.max(unchecked(0), 0));
  field.oninput = nameAction;
  for (const [id, action] of Object.entries(actions)) $(id).onclick = () => run(action);
  document.onpointerdown = (event) => void (isTouch = event.pointerType === "touch");
  document.onkeydown = (event) => {
    isTouch = false;
    const action = actionOf(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) run(action); // A key that is held down would decide on captions unseen.
  };
});

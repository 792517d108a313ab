// Users' text is only ever set as text, never as markup.
export const $ = (id) => document.getElementById(id);
export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const STATUSES = {
  unchecked: "Unchecked",
  accepted: "Accepted",
  corrected: "Corrected",
  dropped: "Dropped",
  checked: "Checked elsewhere",
  missing: "No caption",
  unsaved: "Typed, not saved",
};

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function badge(status, target = element("span")) {
  return Object.assign(target, { className: `badge ${status}`, textContent: STATUSES[status] });
}

// Only if it differs, since a screen reader would say it again.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export function announce(news) {
  $("news").textContent = news;
}

// Finds any of `words`, but not inside a longer word of a script that has spaces.
export function anyOf(words, flags = "u") {
  const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const inside = "[\\p{LC}\\p{N}\\p{M}]";
  return new RegExp(`(?<!${inside})(${literal.join("|")})(?!${inside})`, flags);
}

// The text, with each of `words` in a <mark>.
export function marked(text, words) {
  const pieces = words.length ? text.split(anyOf(words)) : [text];
  return pieces.map((piece, n) => (n % 2 ? element("mark", {}, piece) : piece));
}

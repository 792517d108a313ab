// What the review has come to, and what to run next.
import { addressOf } from "./address.js";
import { $, STATUSES, announce, element, number, plural, setText } from "./elements.js";
import { ask, session } from "./server.js";

const ALWAYS = ["accepted", "corrected", "dropped", "unchecked"];

export const problem = $("finish-problem");

export async function open(reveal) {
  await ask("summary");
  if (!reveal()) return;
  await refresh();
  $("commands").replaceChildren(...session.summary.commands.map(command));
  $("verdict").focus();
}

export async function refresh() {
  const { counts, path, lost } = session.summary;
  const left = counts.unchecked ? `${plural(counts.unchecked, "caption")} left to check` : "Every caption is checked";
  setText($("verdict"), lost ? `The file has lost ${plural(lost, "decision")}` : left);
  $("path").textContent = path;
  const statuses = new Set([...ALWAYS, ...Object.keys(STATUSES).filter((status) => counts[status])]);
  $("counts").replaceChildren(...[...statuses].map((status) => {
    const href = addressOf({ screen: "overview", status, search: "", folder: "", page: 0 });
    const count = element("strong", {}, number(counts[status]));
    return element("li", {}, element("a", { href, className: status }, count, " ", STATUSES[status]));
  }));
  return true;
}

function command([purpose, text]) {
  const code = element("code", {}, text);
  const copy = element("button", { ariaLabel: `Copy the command: ${purpose}` }, "Copy");
  copy.onclick = () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard.writeText(text).then(() => announce("Copied."), () => announce("Press Ctrl+C to copy it."));
  };
  return element("li", {}, element("p", {}, purpose), element("div", {}, code, copy));
}

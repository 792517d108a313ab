// Changes to many captions. Each is previewed, and the server makes it only as it was previewed.
import { view } from "./address.js";
import { $, announce, element, number, plural } from "./elements.js";
import { ask, session, thumbnail } from "./server.js";

// Gives the function that loads the preview. `actions` are by their buttons' ids and questions.
function previewing(dialog, { question, request, describe, difference, actions }) {
  const [list, problem, more] = [".changes", ".problem", ".more-changes"].map((x) => dialog.querySelector(x));
  const enable = (isOn) => Object.keys(actions).forEach((id) => void ($(id).disabled = !isOn));
  let [turn, page, previewed] = [0, 0, null];

  async function load(nextPage = 0) {
    const [own, asked] = [++turn, request()];
    enable(false);
    problem.textContent = "";
    const none = { count: 0, entries: [] };
    const answer = !asked ? none : await ask(question, { ...asked, page: nextPage }).catch((error) => {
      problem.textContent = error.message;
      return none;
    });
    if (own !== turn) return;
    if (nextPage && answer.shown !== previewed.shown) return load();
    [page, previewed] = [nextPage, { ...asked, shown: answer.shown }];
    if (!page) list.replaceChildren();
    list.append(...answer.entries.map((entry) => element("li", {}, thumbnail(entry), element("div", {},
      element("bdi", { className: "name" }, entry.name), element("p", { dir: "auto" }, ...difference(entry, asked))))));
    more.hidden = list.children.length >= answer.count;
    dialog.querySelector(".count").textContent = describe(answer.count, asked);
    enable(answer.count > 0);
  }

  more.onclick = () => load(page + 1);
  for (const [id, news] of Object.entries(actions)) {
    $(id).onclick = async () => {
      enable(false);
      try {
        announce(news((await ask(id, previewed)).count));
        dialog.close();
      } catch (error) {
        await load();
        problem.textContent = `Nothing was changed. ${error.message}`;
      }
    };
  }
  return () => load();
}

const previewReplacement = previewing($("replacing"), {
  question: "preview",
  request: () => $("find").value && {
    ...view(),
    find: $("find").value,
    put: $("put").value,
    match_case: $("match-case").checked,
    whole_words: $("whole-words").checked,
  },
  describe(count, asked) {
    const { search, folder, status } = view();
    const where = search || folder || status ? "the photos that fit the overview's search and filters" : "all photos";
    if (!asked) return `It looks in the captions of ${where}.`;
    return `${plural(count, "caption")} will change, among ${where}.${count ? " Unchecked ones stay unchecked." : ""}`;
  },
  difference: ({ pieces }, { put }) =>
    pieces.flatMap((piece, n) => (n % 2 ? [element("del", {}, piece), element("ins", {}, put)] : piece)),
  actions: { replace: (count) => `Replaced it in ${plural(count, "caption")}.` },
});

const previewLosses = previewing($("losses"), {
  question: "lost",
  request: () => ({}),
  describe: (count) => `${session.summary.name} no longer has ${number(count)} of your decisions. An editor or a spreadsheet may have saved an older copy. Close it there before you restore them.`,
  difference({ caption, decided }) {
    if (decided === caption.trim()) return [caption, " ", element("ins", {}, "Accepted")];
    return [element("del", {}, caption), " ", element("ins", {}, decided || "Dropped")];
  },
  actions: {
    restore: (count) => `Restored ${plural(count, "decision")}.`,
    forget: () => "Kept the file as it is. Each photo still offers its earlier captions.",
  },
});

$("replacing").oninput = previewReplacement;
$("show-replace").onclick = () => {
  $("replacing").showModal();
  previewReplacement();
};
$("show-lost").onclick = () => {
  $("losses").showModal();
  previewLosses();
};
$("show-keys").onclick = () => $("keys").showModal();
for (const button of document.querySelectorAll("dialog .close")) {
  button.onclick = () => button.closest("dialog").close();
}

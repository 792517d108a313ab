// The address says what is on the screen, so that reload and Back work.
const VIEW = ["search", "folder", "sort", "status"];

export const here = () => Object.fromEntries(new URLSearchParams(location.search));

// The search, the filters and the order, which all screens share.
export const view = () => Object.fromEntries(VIEW.map((name) => [name, here()[name] ?? ""]));

// Of another photo or screen, in this view unless `changes` say otherwise.
export function addressOf(changes) {
  const parts = Object.entries({ ...view(), page: here().page, ...changes });
  return `?${new URLSearchParams(parts.filter(([, value]) => value))}`;
}

// For what is already on the screen.
export function note(address, replace = false) {
  if (replace) history.replaceState(history.state, "", address);
  else if (address !== location.search) history.pushState({ from: here() }, "", address);
  dispatchEvent(new Event("addresschange"));
}

export function go(address, replace = false) {
  note(address, replace);
  dispatchEvent(new PopStateEvent("popstate"));
}

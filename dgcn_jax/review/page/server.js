// What the page asks of `dgcn review`.
const STOPPED = "dgcn review has stopped. Start it again, and open its new address.";
const KEPT = { thumbnail: 600, screen: 6, full: 1 };
const THUMBNAILS_AT_ONCE = 3; // A browser has six connections, and a search must not wait for one.

export const session = new EventTarget(); // Sends "summary" whenever `session.summary` is new.

export async function get(path, options) {
  const reply = await fetch(path, options).catch(() => {
    throw new Error(STOPPED);
  });
  if (!reply.ok) throw Object.assign(new Error(), await reply.json(), { status: reply.status });
  return reply;
}

export async function ask(question, request = {}, options = {}) {
  const body = JSON.stringify(request);
  const answer = await (await get(question, { method: "POST", body, ...options })).json();
  if (answer.summary && !(answer.summary.version < session.summary?.version)) {
    session.summary = answer.summary;
    session.dispatchEvent(new Event("summary"));
  }
  return answer;
}

const pictures = { thumbnail: new Map(), screen: new Map(), full: new Map() };

async function load(entry, size) {
  const reply = await get(`${size}?${new URLSearchParams({ id: entry.id })}`);
  const [width, height] = reply.headers.get("Full-Size").split(" ").map(Number);
  const image = Object.assign(new Image(), { src: URL.createObjectURL(await reply.blob()) });
  await image.decode().catch(() => {
    throw new Error("The browser cannot show a photo of this size.");
  });
  return { image, width, height };
}

// Its decoded image, and the photo's full width and height. The last ones used are kept.
export function pictureOf(entry, size) {
  const [kept, key] = [pictures[size], `${entry.picture} ${entry.id}`];
  const picture = kept.get(key) ?? load(entry, size);
  picture.catch(() => kept.delete(key));
  kept.delete(key);
  kept.set(key, picture);
  if (kept.size > KEPT[size]) {
    const [[oldest, old]] = kept;
    kept.delete(oldest);
    old.then(({ image }) => URL.revokeObjectURL(image.src), () => {});
  }
  return picture;
}

const frames = new Map(); // Those in view that have no thumbnail yet, with their entries.
const entries = new WeakMap();
let loading = 0;

const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    if (isIntersecting) frames.set(target, entries.get(target));
    else frames.delete(target);
  }
  fillFrames();
}, { scrollMargin: "300px" });

function fillFrames() {
  for (const [frame, entry] of frames) {
    if (loading === THUMBNAILS_AT_ONCE) return;
    frames.delete(frame);
    watcher.unobserve(frame);
    if (!frame.isConnected) continue;
    loading++;
    pictureOf(entry, "thumbnail")
      .then(({ image }) => frame.append(Object.assign(image.cloneNode(), { alt: "" })))
      .catch((error) => Object.assign(frame, { textContent: "No picture", title: error.message }))
      .finally(() => {
        loading--;
        fillFrames();
      });
  }
}

// A frame that gets its thumbnail once it comes into view.
export function thumbnail(entry) {
  const frame = Object.assign(document.createElement("span"), { className: "frame" });
  entries.set(frame, entry);
  watcher.observe(frame);
  return frame;
}

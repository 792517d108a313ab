// Zoom and pan. The photo is as large as its scale says, and its box scrolls.
import { $, element } from "./elements.js";
import { pictureOf } from "./server.js";

const PANORAMA = 3; // A photo that is more times as long as this opens zoomed in.
const [STEP, MOST] = [1.5, 4];
const box = $("viewer");
let photo; // Its entry, its image on the screen, and its full width and height.
let scale = 0; // Of the full size. 0 fits the box, whatever size that has.

const fitting = () => Math.min(box.offsetWidth / photo.width, box.offsetHeight / photo.height);

// `picture` is an Error if there is none.
export function showPicture(entry, picture) {
  photo = picture.image && { ...picture, entry, image: picture.image.cloneNode() };
  $("zoom").hidden = $("map").hidden = !photo;
  box.replaceChildren(photo?.image ?? element("p", {}, picture.message));
  if (!photo) return;
  Object.assign(photo.image, { alt: `The photo ${entry.name}`, draggable: false });
  $("map").firstChild.src = photo.image.src;
  const [short, long] = [photo.width, photo.height].sort((a, b) => a - b);
  const across = photo.width > photo.height ? box.offsetHeight : box.offsetWidth;
  zoomTo(long > PANORAMA * short ? Math.min((0.55 * across) / short, 1) : 0);
  box.scrollTo(0, 0);
}

// What lies under `point` stays there.
function zoomTo(wanted, point) {
  if (!photo) return;
  const [around, before] = [box, photo.image].map((part) => part.getBoundingClientRect());
  const x = point?.clientX ?? around.x + around.width / 2;
  const y = point?.clientY ?? around.y + around.height / 2;
  scale = wanted > fitting() * 1.01 ? Math.min(wanted, Math.max(MOST, 2 * fitting())) : 0;
  const shown = scale || fitting();
  box.classList.toggle("zoomed", scale > 0);
  photo.image.style.width = `${photo.width * shown}px`;
  photo.image.style.height = `${photo.height * shown}px`;
  $("scale").textContent = `${Math.round(100 * shown)}%`;
  const after = photo.image.getBoundingClientRect();
  box.scrollBy(
    after.x + ((x - before.x) / (before.width || 1)) * after.width - x,
    after.y + ((y - before.y) / (before.height || 1)) * after.height - y,
  );
  drawMap();
  if (scale) sharpen(photo);
}

async function sharpen(own) {
  const has = own.image.naturalWidth;
  if (!has || has >= own.width || has >= own.width * scale * devicePixelRatio) return;
  const full = await pictureOf(own.entry, "full").catch(() => null);
  if (full) own.image.src = full.image.src;
}

function drawMap() {
  $("map").hidden = !(photo && scale);
  const share = (part, whole) => `${(100 * part) / whole}%`;
  Object.assign($("map").lastChild.style, {
    left: share(box.scrollLeft, box.scrollWidth),
    top: share(box.scrollTop, box.scrollHeight),
    width: share(box.clientWidth, box.scrollWidth),
    height: share(box.clientHeight, box.scrollHeight),
  });
}

const zoomBy = (factor, point) => photo && zoomTo((scale || fitting()) * factor, point);

// Returns whether it is now zoomed.
export function toggleZoom(point) {
  if (photo) zoomTo(scale ? 0 : Math.max(1, 2 * fitting()), point);
  return scale > 0;
}

$("zoom-in").onclick = () => zoomBy(STEP);
$("zoom-out").onclick = () => zoomBy(1 / STEP);
$("zoom-fit").onclick = () => zoomTo(0);
$("zoom-full").onclick = () => zoomTo(1);
box.ondblclick = toggleZoom;
box.onscroll = drawMap;
box.addEventListener("load", () => scale && sharpen(photo), true);
box.addEventListener("wheel", (event) => {
  if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) return;
  event.preventDefault();
  zoomBy(STEP ** (-event.deltaY / (event.ctrlKey ? 40 : 200)), event);
}, { passive: false });
box.onpointerdown = (event) => event.pointerType === "touch" || box.setPointerCapture(event.pointerId);
box.onpointermove = (event) => {
  const isDragged = event.pointerType !== "touch" && box.hasPointerCapture(event.pointerId);
  if (isDragged) box.scrollBy(-event.movementX, -event.movementY);
};
new ResizeObserver(() => box.offsetWidth && zoomTo(scale)).observe(box, { box: "border-box" });

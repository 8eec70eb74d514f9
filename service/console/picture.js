// A case's image, fitted to its frame, with zoom and drag.

import { element } from "./dom.js";

const MAX_ZOOM = 16;
// A thumbnail blown up to fill a monitor is harder to read than one at about this many pixels.
const COMFORTABLE_SIDE = 420;
const TINY_SIDE = 64;

/** Returns {node, zoomBy}. */
export function picture(image) {
  const side = Math.max(image.naturalWidth, image.naturalHeight);
  Object.assign(image, { alt: "The image to classify", draggable: false, className: side <= TINY_SIDE ? "tiny" : "" });
  image.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
  image.style.setProperty("--widest", `${image.naturalWidth * Math.max(2, COMFORTABLE_SIDE / side)}px`);
  image.style.setProperty("--zoom", 1);

  let zoom = 1;
  const frame = element("div", { class: "frame", tabindex: 0, role: "group", "aria-label": "Image" }, image);
  const control = (label, text, factor) =>
    element("button", { type: "button", class: "quiet", title: label, "aria-label": label, click: () => zoomBy(factor) }, text);
  const level = control("Fit the image", "Fit", 0);

  /** Keeps the middle of the frame where it is. A factor of 0 fits the image again. */
  function zoomBy(factor) {
    const x = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const y = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    zoom = Math.min(MAX_ZOOM, Math.max(1, zoom * factor));
    image.style.setProperty("--zoom", zoom);
    frame.classList.toggle("zoomed", zoom > 1);
    level.textContent = zoom > 1 ? `${zoom}×` : "Fit";
    frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
  }

  frame.addEventListener("dblclick", () => zoomBy(zoom > 1 ? 0 : 4));
  image.onpointermove = (event) => {
    if (event.pointerType === "mouse" && event.buttons === 1) frame.scrollBy(-event.movementX, -event.movementY);
  };
  const controls = element("div", { class: "zoom" }, control("Zoom out", "−", 0.5), level, control("Zoom in", "+", 2));
  return { node: element("div", { class: "picture" }, frame, controls), zoomBy };
}

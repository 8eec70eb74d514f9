// The room that the page has, as a height and the classes `short-window` and `keyboard`.

const SHORT_PX = 480;
// More than a browser's bars take, and less than any keyboard.
const KEYBOARD_PX = 120;

/** Fits the page to what a phone's keyboard leaves of the screen. Safari covers the page, where Chrome resizes it. */
export function followViewport() {
  const { style, classList } = document.documentElement;
  const tallestByWidth = new Map();
  const fit = () => {
    const { height, offsetTop, scale } = visualViewport;
    // A pinch shrinks the visual viewport too, and must magnify the page as it is.
    if (scale > 1.01) return;
    const tallest = Math.max(height, tallestByWidth.get(innerWidth) ?? 0);
    tallestByWidth.set(innerWidth, tallest);
    style.setProperty("--visible-height", `${height}px`);
    style.setProperty("--visible-top", `${offsetTop}px`);
    classList.toggle("short-window", height < SHORT_PX);
    // No browser says that its keyboard is up, and the focus doesn't: the search has that all the time.
    classList.toggle("keyboard", matchMedia("(pointer: coarse)").matches && height < tallest - KEYBOARD_PX);
  };
  for (const type of ["resize", "scroll"]) visualViewport.addEventListener(type, fit);
  fit();
}

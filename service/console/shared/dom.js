// Functions that build the page. Strings only ever become text nodes, so no name or value can turn into markup.

export const byId = (id) => document.getElementById(id);

/** Creates an HTML element. A function among the attributes is a listener for the event of that name. */
export const element = (tag, ...rest) => filled(document.createElement(tag), ...rest);
export const svgElement = (tag, ...rest) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

function filled(node, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Sets a node's text. Equal text is left alone, since a screen reader repeats a live region that is written again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Resolves to an <img> that has loaded a Blob. Rejects if the browser can't read it. */
export function loadImage(blob) {
  const image = element("img", { src: URL.createObjectURL(blob) });
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = () => reject(new Error("the browser can't read the image"));
  }).finally(() => URL.revokeObjectURL(image.src));
}

/**
 * Sets a node's children, dropping falsy ones.
 * Equal ones stay, so that a refresh takes neither the focus nor a selection.
 */
export function setChildren(node, ...children) {
  const wanted = children.filter(Boolean);
  wanted.forEach((child, index) => {
    const present = node.children[index];
    if (!present) node.append(child);
    else if (!present.isEqualNode(child)) present.replaceWith(child);
  });
  while (node.children.length > wanted.length) node.lastElementChild.remove();
}

// Building the page. Strings only ever become text nodes, so no name or value can turn into markup.

export const byId = (id) => document.getElementById(id);

/** A function among the attributes is a listener for the event of that name. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Leaves equal text alone, since a screen reader repeats a live region that is written again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

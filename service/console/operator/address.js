// The page's address holds the view, the period, the filters and the open decision, so that a link, a reload and Back all work.

const listeners = [];

export const address = () => new URLSearchParams(location.search);

/** Returns the link to this page with some parameters changed. An empty value removes its parameter. */
export function addressWith(changes) {
  const query = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `${location.pathname}${query.size ? "?" : ""}${query}`;
}

/** Changes parameters of the address. With `replace`, Back skips the present address. */
export function navigate(changes, { replace = false, state = null } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", addressWith(changes));
  listeners.forEach((listener) => listener());
}

/** Calls `listener` now, and after each change. */
export function followAddress(listener) {
  listeners.push(listener);
  addEventListener("popstate", listener);
  listener();
}

// The sign-in form. It asks for an API key, or for a name when the service has no keys.

import { adviseOn, describeFailure, sleep, storedKey, whoAmI } from "./api.js";
import { element, setChildren } from "./dom.js";

const NAME = "deferral.name";
const KEY_FORM = {
  label: "API key",
  hint: "Paste the key that your operator gave you. It is kept until you close this tab.",
  // Printable ASCII is all that a header can carry.
  field: { type: "password", autocomplete: "current-password", pattern: "\\s*[!-~]+\\s*" },
};
const NAME_FORM = {
  label: "Your name",
  hint: "Your name is recorded with each answer that you give.",
  field: { type: "text", autocomplete: "name", maxlength: 100, pattern: ".*\\S.*" },
};

/**
 * Resolves to {name, role, expert} once someone with one of `roles` is there. Without `needsName`, name may be null.
 * `check` is given that person, and resolves to why their key is of no use on this page, if it isn't.
 */
export async function signIn(place, { roles, needsName = false, check = () => "" }) {
  let { person, problem } = await identify(place, roles, check);
  while (!person) {
    storedKey.forget();
    storedKey.set(await ask(place, KEY_FORM, problem));
    ({ person, problem } = await identify(place, roles, check));
  }
  if (person.name === null && needsName) {
    person.name = sessionStorage.getItem(NAME) ?? (await ask(place, NAME_FORM));
    sessionStorage.setItem(NAME, person.name);
  }
  place.replaceChildren();
  return person;
}

/**
 * Shows who is signed in.
 * On signing out, `leave` is awaited while the key still works, and resolves to whether to go on.
 */
export function showAccount(place, person, leave = () => true) {
  async function signOut() {
    if (!(await leave())) return;
    storedKey.forget();
    sessionStorage.removeItem(NAME);
    location.reload();
  }
  place.replaceChildren(
    element("bdi", { class: "clipped" }, person.name),
    element("button", { type: "button", class: "quiet", click: signOut }, "Sign out"),
  );
}

async function identify(place, roles, check) {
  for (;;) {
    try {
      const person = await whoAmI();
      const wrongRole = `That key has the role ${person.role}. This page needs ${roles.join(" or ")}.`;
      const problem = roles.includes(person.role) ? await check(person) : wrongRole;
      return problem ? { problem } : { person };
    } catch (error) {
      if (error.status === 401) return { problem: storedKey.get() ? "That key is wrong, or has been revoked." : "" };
      // No key would help with any other failure, so the one that is stored stays.
      const cause = roles.includes("reviewer") ? describeFailure(error) : error.message;
      const why = error.outage ? "" : ` It can't be used, since ${cause}. ${adviseOn(error)}`;
      setChildren(place, element("p", { class: "banner", role: "status" }, `Waiting for the service…${why}`));
      await sleep(1000);
    }
  }
}

function ask(place, { label, hint, field }, problem = "") {
  const input = element("input", { id: "credential", required: "", "aria-describedby": "sign-in-problem", ...field });
  const form = element(
    "form",
    { class: "card sign-in" },
    element("h2", {}, "Sign in"),
    element("p", { class: "muted" }, hint),
    element("label", { for: input.id }, label),
    input,
    element("p", { id: "sign-in-problem", class: "error", role: "alert" }, problem),
    element("button", { class: "primary" }, "Sign in"),
  );
  place.replaceChildren(form);
  input.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      resolve(input.value.trim());
    });
  });
}

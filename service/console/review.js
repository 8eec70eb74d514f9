// The reviewer's page: sign in, then work until the key is withdrawn.

import { Desk } from "./desk.js";
import { byId } from "./dom.js";
import { Shift } from "./shift.js";
import { showAccount, signIn } from "./sign-in.js";
import { notify } from "./status.js";

const person = await signIn(byId("sign-in"), { roles: ["reviewer", "admin"], needsName: true });
const shift = new Shift(person.name, { changed: () => desk.draw(), notify });
const desk = new Desk(shift);
showAccount(byId("account"), person, () => shift.pause());

for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, () => shift.noteActivity(), { passive: true });
addEventListener("pagehide", () => shift.pause());
addEventListener("pageshow", (event) => event.persisted && shift.resume());
// Unsent answers outlive the tab, but nothing sends them until the page is opened again.
addEventListener("beforeunload", (event) => shift.trouble && shift.unsent && event.preventDefault());
addEventListener("error", (event) => notify(`The page failed: ${event.message}. Reload it to carry on.`));

desk.draw();
await shift.run();
location.reload();

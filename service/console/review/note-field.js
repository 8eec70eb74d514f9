// The field in which a reviewer writes a note on the shown case.

import { byId } from "../shared/dom.js";

export class NoteField {
  #field = byId("note");
  #session;

  constructor(session) {
    this.#session = session;
    byId("add-note").onclick = () => {
      this.#field.hidden = false;
      this.#field.focus();
    };
    this.#field.oninput = () => (session.note = this.#field.value);
    this.#field.onblur = () => this.draw();
  }

  draw() {
    const { shown, note } = this.#session;
    byId("add-note").hidden = this.#field.readOnly = !shown;
    // Writing an equal value would end a composition.
    if (this.#field.value !== note) this.#field.value = note;
    // A field with the focus stays when the case goes by itself, or the rest of the note would be taken for answers.
    this.#field.hidden = !note && document.activeElement !== this.#field;
  }
}

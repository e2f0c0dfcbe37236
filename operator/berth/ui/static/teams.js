// Each team's colour and letters. Colours repeat, and letters don't.

import { h } from "./dom.js";

const COLOURS = 8;
const NOBODY = { name: "", letters: "?", colour: "var(--unknown)" };

export class Teams {
  #byName = new Map();
  #taken = new Set();
  #quotas = new Map();

  /** A team keeps its looks for as long as the page is open. `quotas` has each namespace's quota. */
  learn(quotas, namespaces) {
    this.#quotas = new Map(Object.entries(quotas));
    const names = [...namespaces].map((each) => this.#quotas.get(each) ?? each);
    for (const name of [...names.sort(), ...this.#quotas.values()]) if (name) this.#named(name);
  }

  of(namespace) {
    return namespace ? this.#named(this.#quotas.get(namespace) ?? namespace) : NOBODY;
  }

  #named(name) {
    if (!this.#byName.has(name)) {
      const letters = this.#freeLetters(name.toUpperCase());
      this.#taken.add(letters);
      this.#byName.set(name, { name, letters, colour: `var(--team-${this.#byName.size % COLOURS})` });
    }
    return this.#byName.get(name);
  }

  #freeLetters(name) {
    const words = name.split(/[^A-Z0-9]+/).filter(Boolean);
    const [first = "X", ...rest] = words.join("");
    for (const second of [
      ...words.slice(1).map((word) => word.slice(0, /^\d+$/.test(word) ? 2 : 1)),
      ...rest,
      "",
    ]) {
      if (!this.#taken.has(first + second)) return first + second;
    }
    for (let count = 2; ; count++) if (!this.#taken.has(first + count)) return first + count;
  }
}

export const teams = new Teams();

export function teamMark(team) {
  return h("span.mark", { style: { "--team": team.colour }, "aria-hidden": "true" }, team.letters);
}

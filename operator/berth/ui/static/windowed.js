// A long list of which only the rows near the window exist.

import { h } from "./dom.js";

const MARGIN_PIXELS = 400;

export class Windowed {
  element = h(".windowed");
  #rows = [];
  #tops = [0];
  #drawn = new Map();

  constructor(signal) {
    addEventListener("scroll", () => this.#draw(), { signal, passive: true });
    addEventListener("resize", () => this.#draw(), { signal });
    // The Tab key must always find a next row.
    this.element.addEventListener("focusin", (event) => {
      if (event.target.matches(":focus-visible")) event.target.scrollIntoView({ block: "nearest" });
      this.#draw();
    });
  }

  /** Each row has a `height` in pixels and a function `draw`. */
  setRows(rows) {
    const key = this.element.contains(document.activeElement) && document.activeElement.dataset.key;
    this.#rows = rows;
    this.#tops = [0];
    for (const row of rows) this.#tops.push(this.#tops.at(-1) + row.height);
    this.element.style.setProperty("height", `${this.#tops.at(-1)}px`);
    this.#drawn.clear();
    this.element.replaceChildren();
    this.#draw();
    const { scrollX, scrollY } = window;
    if (key) this.find(key)?.focus({ preventScroll: true });
    scrollTo(scrollX, scrollY);
  }

  find(key) {
    return [...this.element.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  }

  /** Scrolls to a row that is out of sight. */
  reveal(index) {
    const top = this.element.getBoundingClientRect().top + this.#tops[index];
    if (top < 0 || top + this.#rows[index].height > innerHeight) scrollBy(0, top - innerHeight / 3);
    this.#draw();
  }

  #draw() {
    const above = -this.element.getBoundingClientRect().top;
    const first = Math.max(
      0,
      this.#tops.findLastIndex((top) => top <= above - MARGIN_PIXELS),
    );
    let end = first;
    while (end < this.#rows.length && this.#tops[end] < Math.max(0, above) + innerHeight + MARGIN_PIXELS)
      end++;
    for (const [index, row] of this.#drawn) {
      if (index < first || index >= end) {
        row.remove();
        this.#drawn.delete(index);
      }
    }
    // Backwards, so that each goes before the next and the rows stay in the keyboard's order.
    for (let index = end - 1; index >= first; index--) {
      if (this.#drawn.has(index)) continue;
      const row = this.#rows[index].draw();
      row.style.setProperty("top", `${this.#tops[index]}px`);
      row.style.setProperty("height", `${this.#rows[index].height}px`);
      this.element.insertBefore(row, this.#drawn.get(index + 1) ?? null);
      this.#drawn.set(index, row);
    }
  }
}

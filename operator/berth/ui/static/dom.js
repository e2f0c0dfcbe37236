// Building elements. A string always becomes a text node.

const FOCUSABLE = "a, button, [tabindex]";
const SCROLLING = ".list, .lane, .models";

/** `h("a.big", { href }, "text")`. `style` is a map of CSS properties, and `onclick` a listener. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) set(element, name, value);
  }
  element.append(...present(children));
  return element;
}

function set(element, name, value) {
  if (value === undefined || value === null || value === false) return;
  if (name === "style") {
    for (const [property, text] of Object.entries(value)) element.style.setProperty(property, text);
  } else if (name.startsWith("on")) {
    element.addEventListener(name.slice(2), value);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}

function present(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== undefined && child !== null && child !== false && child !== "");
}

/** Replaces the children, and keeps the keyboard's place among them and how far they are scrolled. */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const key = parent.contains(focused) ? keyOf(focused) : null;
  // Several links may lead to one place, as the pods of one node do.
  const alike = () => [...parent.querySelectorAll(FOCUSABLE)].filter((each) => keyOf(each) === key);
  const place = key === null ? -1 : alike().indexOf(focused);
  const offsets = [...parent.querySelectorAll(SCROLLING)].map((each) => [each.scrollLeft, each.scrollTop]);
  parent.replaceChildren(...present(children));
  const scrolling = parent.querySelectorAll(SCROLLING);
  offsets.forEach(([left, top], index) => (left || top) && scrolling[index]?.scrollTo(left, top));
  if (place >= 0) (alike()[place] ?? alike().at(-1))?.focus({ preventScroll: true });
}

function keyOf(element) {
  return element.dataset.key ?? element.getAttribute("href") ?? element.ariaLabel ?? element.textContent;
}

export function percent(part) {
  return `${(100 * part).toFixed(3)}%`;
}

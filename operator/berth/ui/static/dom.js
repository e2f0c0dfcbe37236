// Building elements. A string always becomes a text node.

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

/** Replaces the children, and keeps the keyboard's place among them. */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && keyOf(document.activeElement);
  parent.replaceChildren(...present(children));
  if (key)
    [...parent.querySelectorAll("a, button")]
      .find((each) => keyOf(each) === key)
      ?.focus({ preventScroll: true });
}

function keyOf(element) {
  return element.dataset.key ?? element.getAttribute("href") ?? element.textContent;
}

export function percent(part) {
  return `${(100 * part).toFixed(3)}%`;
}

// Builds elements. A string always becomes a text node, which is what keeps names from the cloud text.

import { search } from "./api.js";

/** Children may be nested in lists, and those that are `null` or `false` are left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    // The Content-Security-Policy refuses style attributes, but not the object model.
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return children.length ? fill(element, children) : element;
}

/** `h("p.note", {title, click() {}}, ...children)`, where the attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return build(element, children[0]?.constructor === Object ? children.shift() : {}, children);
}

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const address = (page, query = {}) => `#/${page}${search(query)}`;
export const link = (page, query, ...text) => h("a", { href: address(page, query) }, text);
export const go = (page, query) => (location.hash = address(page, query));

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);
export const card = (title, ...body) => h("section.card", title && h("h2", title), body);
export const note = (...text) => h("p.note", text);
export const pill = (text, tone = "plain") => h(`span.pill.${tone}`, text);
export const commas = (items) => items.map((item, n) => [n > 0 && ", ", item]);

export const stats = (...each) => h("div.stats", each);
export const stat = (label, value, detail, tone = "plain") =>
  h(`div.stat.${tone}`, h("span", label), h("strong", value), h("small", detail));

export const facts = (pairs) =>
  h(
    "dl",
    pairs.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]),
  );

export const bar = (share, tone) =>
  h("span.bar", h(`i.${tone}`, { style: { width: `${100 * Math.min(share || 0, 1)}%` } }));

/** Buttons of which one is pressed. `options` maps each value to its label. */
export function choice(options, chosen, choose) {
  const buttons = Object.entries(options).map(([value, label]) => {
    const click = ({ target }) => {
      for (const button of buttons) button.ariaPressed = button === target;
      choose(value);
    };
    return h("button", { type: "button", "aria-pressed": value === chosen, click }, label);
  });
  return h("div.choice", { role: "group" }, buttons);
}

/** A form of one field. `attributes` are the field's. */
export function ask(attributes, action, answer) {
  const input = h("input", { type: "search", "aria-label": attributes.placeholder, ...attributes });
  const submit = (event) => {
    event.preventDefault();
    answer(input.value.trim());
  };
  return h("form.ask", { submit }, input, h("button.primary", action));
}

/** Links through a list that the API gives a page at a time. */
export const pager = (page, query, next) =>
  h(
    "div.actions",
    query.marker && link(page, { ...query, marker: null }, "Newest"),
    next != null && link(page, { ...query, marker: next }, "Older"),
  );

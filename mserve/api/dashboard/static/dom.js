// The only ways in which the page is written to. A string always becomes a text node.

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Rewriting the same text would drop the reader's selection, every second.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// DOM construction. Names and metadata are untrusted, so text enters the page only as text nodes, never as HTML.

const TOAST_MILLISECONDS = 4000;
const ERROR_TOAST_MILLISECONDS = 10000;

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/** Replace the children of `element` with nodes and strings, omitting false and null values. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** Return a new element. An attribute whose value is a function is an event listener. */
export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Set the text of `element`, and hide it if there is none. */
export function setMessage(element, text) {
  Object.assign(element, { textContent: text ?? "", hidden: !text });
}

export function isPressed(button) {
  return button.getAttribute("aria-pressed") === "true";
}

let toastTimer;

export function showToast(text, isError = false) {
  const toast = getElement("toast");
  setMessage(toast, text);
  toast.classList.toggle("error", isError);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setMessage(toast, ""), isError ? ERROR_TOAST_MILLISECONDS : TOAST_MILLISECONDS);
}

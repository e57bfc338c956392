// DOM and formatting helpers. Names are always inserted as text, never as markup.

export const $ = (id) => document.getElementById(id);

export const formatNumber = (value, digits = 0) =>
  value?.toLocaleString(undefined, { minimumFractionDigits: digits, maximumFractionDigits: digits }) ?? "–";
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const toSentenceCase = (text) => text[0].toUpperCase() + text.slice(1).replaceAll("_", " ");

export function formatTime(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const createRow = (cells) => createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, cell)));

// Rebuild the children only if `entries` changed, so that an open list stays open and a screen reader does not repeat.
export function setChildren(id, entries, build) {
  const key = JSON.stringify(entries);
  if ($(id).renderedKey !== key) $(id).replaceChildren(...entries.map(build));
  $(id).renderedKey = key;
}

export const setText = (id, text) => setChildren(id, text ? [text] : [], String);

// `entries` holds [value, caption] pairs.
export const showReadouts = (id, entries) =>
  setChildren(id, entries, ([value, caption]) =>
    createElement("p", {}, createElement("b", {}, value), createElement("small", {}, caption)),
  );

export function onSubmit(id, handler) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

// DOM construction and number formatting. A string child becomes a text node, never markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

// `onNAME` attributes are event listeners and `--NAME` are CSS properties. Falsy children but 0 are skipped.
function updateElement(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => updateElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => updateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const formatPercent = (fraction, decimals = 1) => `${(100 * fraction).toFixed(decimals)}%`;
const formatInteger = (number) => number.toLocaleString("en");
const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
// Four-digit numbers have no separator, since they may be years.
const formatNumber = (number, digits = 3) =>
  number.toLocaleString("en", { maximumSignificantDigits: digits, maximumFractionDigits: 0, roundingPriority: "morePrecision", useGrouping: "min2" });
const formatSigned = (number) => `${number < 0 ? "−" : "+"}${formatNumber(Math.abs(number), 2)}`;

const renderWarning = (text) => html("p", { class: "warning" }, text);
const renderNote = (...children) => html("p", { class: "note" }, ...children);
const renderBold = (text) => html("b", {}, html("bdi", {}, text));
const renderCode = (text) => html("code", {}, text);

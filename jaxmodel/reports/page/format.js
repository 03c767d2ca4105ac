// Numbers as people read them, and elements whose content is always text.

const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const number = (value) => (value == null ? "–" : (Math.abs(value) >= 1000 ? whole : significant).format(value));
const percent = (value, digits = 0) => (value == null ? "–" : `${(100 * value).toFixed(digits)}%`);
const change = (value, digits = 1) => (Math.abs(value) < 0.005 / 10 ** digits && value != null ? percent(0, digits) : (value > 0 ? "+" : "") + percent(value, digits));
const sum = (values) => values.reduce((total, value) => total + value, 0);

function scaled(value, units, step) {
  const power = Math.min(Math.max(Math.floor(Math.log(value) / Math.log(step) + 1e-9), 0), units.length - 1);
  return `${number(value / step ** power)} ${units[power]}`;
}
const time = (seconds) => scaled(seconds * 1e9, ["ns", "µs", "ms", "s"], 1000);
const energy = (joules) => scaled(joules * 1e9, ["nJ", "µJ", "mJ", "J"], 1000);
const bytes = (count) => scaled(count, ["B", "KiB", "MiB", "GiB", "TiB"], 1024);

const shortened = (text, most) => (text.length <= most ? text : `${text.slice(0, Math.max(most - 13, 4))}…${text.slice(-12)}`);

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Plotly reads tags and entities in its labels.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

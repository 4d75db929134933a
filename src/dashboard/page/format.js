// Numbers and text as the page shows them, and elements to hold them.

const NONE = "–";
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
const amount = (n) => (n < 1e5 ? Math.round(n).toLocaleString("en") : COMPACT.format(n));

/** Rounds down, so that 100% means all. @param {number} share NaN if there is no whole. */
const percent = (share) =>
  Number.isFinite(share) ? `${(Math.floor(share * 1000 + 1e-9) / 10).toFixed(1)}%` : NONE;

/** @param {number} seconds NaN if nothing was timed, and infinite past the last bound. */
function duration(seconds) {
  if (Number.isNaN(seconds)) return NONE;
  if (seconds === Infinity) return "> 8 s";
  const [scale, unit] = seconds < 995e-6 ? [1e6, "µs"] : seconds < 0.995 ? [1e3, "ms"] : [1, "s"];
  return `${Number((seconds * scale).toPrecision(2))} ${unit}`;
}

/** @param {number} seconds */
function ago(seconds) {
  const whole = Math.round(seconds);
  if (whole === 0) return "now";
  return whole > 60 && whole % 60 === 0 ? `${whole / 60} min ago` : `${whole} s ago`;
}

/** Escapes the characters that are invisible or reorder text. @param {string} text */
const printable = (text) =>
  text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Strings become text nodes, so no key is ever parsed as markup.
 * @param {string} tag
 * @param {string} classes
 * @param {...(Node | string)} children
 */
function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  made.append(...children);
  return made;
}

/** @param {string} text */
const code = (text) => element("code", "", printable(text));

/**
 * Leaves the same text alone, or a screen reader would announce it every second.
 * @param {string} id
 * @param {string} text
 */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} [tone]
 */
const legendEntry = (label, value, tone) =>
  element("span", tone ? `swatch ${tone}` : "", label, element("b", "", value));


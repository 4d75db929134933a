// The page's scripts are joined into one module, in the order that mod.rs gives.

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Makes an element. Text only ever becomes a text node, so nothing in a log is read as markup.
 * @param {string} name A tag and its classes, as in `span.pill`.
 * @param {...(Node | string)} children
 */
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/**
 * Gives an element the colour of an outcome.
 * @param {HTMLElement} element
 * @param {string} outcome
 */
function toned(element, outcome) {
  element.dataset.outcome = outcome;
  return element;
}

/** @param {string} outcome */
const pill = (outcome) => toned(el("span.pill.clip", outcome), outcome);

const number = new Intl.NumberFormat("en").format;

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} us */
function duration(us) {
  if (us < 1e3) return `${us} µs`;
  if (us < 1e6) return `${(us / 1e3).toFixed(us < 1e5 ? 1 : 0)} ms`;
  if (us < 120e6) return `${(us / 1e6).toFixed(1)} s`;
  return us < 7200e6 ? `${Math.round(us / 60e6)} min` : `${number(Math.round(us / 3600e6))} h`;
}

/**
 * The day and the time in UTC, which are blank beyond what a `Date` can hold.
 * @param {number} at Microseconds since 1970.
 */
function moment(at) {
  const [day, time = ""] = (new Date(at / 1e3).toJSON() ?? "").split(/[TZ]/);
  return { day, time };
}

/**
 * A statement without its list of columns, which would push the conditions out of sight.
 * @param {string} sql
 * @param {string} table If it is shown beside the statement, only the clauses after it are kept.
 */
function gist(sql, table) {
  if (table) return sql.replace(/^SELECT .*? FROM \S+ ?/, "");
  return sql.replace(/^SELECT (.*?) FROM /, (all, list) => (list.includes(",") ? "SELECT … FROM " : all));
}

/**
 * Escapes control characters, and those that reorder text, as the console does.
 * @param {string} text
 */
const printable = (text) =>
  text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, (code) => `\\u{${code.charCodeAt(0).toString(16)}}`);

// The log's steps, as transactions and then as rows of the diagram.

/**
 * In `outcomes`, `keys`, `args` and `values`, a line is an item, and tabs part its cells.
 * @typedef {{line: number, at: number, us: number, from: number, to: number, count: number | null,
 *   tx: string, task: string, command: string, outcome: string, reason: string, level: string,
 *   table: string, index: string, server: string, sql: string,
 *   outcomes: string, keys: string, args: string, values: string}} Step
 * @typedef {{at: number, end: number, steps: Step[]}} Transaction
 * @typedef {{kind: "title" | "request" | "reply" | "both", step: Step, transaction: Transaction,
 *   inside: boolean}} Row A step with others inside it has a row for each of its two arrows.
 * @typedef {[number, number, number, number, number, number | null, number[]]} Packed
 */

const LANES = ["app", "stash", "cache", "db"];
const [APP, STASH] = [0, 1];

/** @type {{name: string, summary: Summary, texts: string[], steps: Packed[]}} */
const data = JSON.parse(byId("data").textContent ?? "");
byId("data").remove();

/** @type {Step[]} */
const steps = data.steps.map(([line, at, us, from, to, count, places]) => {
  const text = (/** @type {number} */ n) => data.texts[places[n]];
  return {
    line, at, us, from, to, count,
    tx: text(0), task: text(1), command: text(2), outcome: text(3), reason: text(4),
    level: text(5), table: text(6), index: text(7), server: text(8), sql: text(9),
    outcomes: text(10), keys: text(11), args: text(12), values: text(13),
  };
});

/** The transactions and their steps, in the order in which they began. */
function groupSteps() {
  /** @type {Map<string | number, Transaction>} */
  const byTx = new Map();
  for (const step of steps) {
    // Each gap in the log stands alone.
    const id = step.tx || step.line;
    let transaction = byTx.get(id);
    if (!transaction) byTx.set(id, (transaction = { at: step.at, end: 0, steps: [] }));
    transaction.at = Math.min(transaction.at, step.at);
    transaction.end = Math.max(transaction.end, step.at + step.us);
    transaction.steps.push(step);
  }
  const all = [...byTx.values()];
  // A call may begin in the same microsecond as its first trip.
  for (const { steps } of all) steps.sort((a, b) => a.at - b.at || a.from - b.from);
  return all.sort((a, b) => a.at - b.at);
}

/**
 * @param {Transaction[]} transactions
 * @returns {Row[]}
 */
function layOut(transactions) {
  /** @type {Row[]} */
  const rows = [];
  for (const transaction of transactions) {
    /** @type {Step[]} */
    const open = [];
    /** @type {(kind: Row["kind"], step: Step) => void} */
    const add = (kind, step) => void rows.push({ kind, step, transaction, inside: open.length > 0 });
    add("title", transaction.steps[0]);
    transaction.steps.forEach((step, n) => {
      const next = transaction.steps[n + 1];
      // A step is written when it ends, so what it contains is on earlier lines.
      const holdsNext = (/** @type {Step} */ outer) =>
        next && next.line < outer.line && next.at <= outer.at + outer.us;
      const opens = (step.from === APP || step.to === APP) && holdsNext(step);
      add(opens ? "request" : "both", step);
      if (opens) open.push(step);
      while (open.length && !holdsNext(open[open.length - 1])) {
        add("reply", /** @type {Step} */ (open.pop()));
      }
    });
  }
  return rows;
}

/**
 * A test for steps that have the outcome, the table and the text. An empty one matches all.
 * @type {(outcome: string, table: string, search: string) => (step: Step) => boolean}
 */
const matcher = (outcome, table, search) => {
  const needle = search.trim().toLowerCase();
  const found = new Set(needle ? data.texts.filter((text) => text.toLowerCase().includes(needle)) : []);
  return (step) =>
    (!outcome || step.outcome === outcome || step.outcomes.split(/\s/).includes(outcome)) &&
    (!table || step.table === table) &&
    (!needle || Object.values(step).some((field) => found.has(/** @type {string} */ (field))));
};

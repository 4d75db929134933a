// Joins the summary, the filters and the diagram.

const transactions = groupSteps();
const [outcomeFilter, tableFilter, search] = ["outcome", "table", "search"].map(
  (id) => /** @type {HTMLInputElement} */ (byId(id)),
);

/** Shows the transactions that have a matching step. */
function filter() {
  const matches = matcher(outcomeFilter.value, tableFilter.value, search.value);
  const shown = transactions.filter(({ steps }) => steps.some(matches));
  const part = shown.length < transactions.length ? `${number(shown.length)} of ` : "";
  byId("matches").textContent = part + number(transactions.length);
  showTransactions(shown, matches);
}

/**
 * Moves to the first step on show that passes `test`.
 * @param {(step: Step) => boolean} test
 */
function goTo(test) {
  const place = view.rows.findIndex(({ kind, step }) => kind !== "title" && test(step));
  diagram.scrollTop = (place - 3) * ROW;
  choose(place);
  diagram.focus({ preventScroll: true });
  byId("transactions").scrollIntoView({ block: "nearest" });
}

/** @param {number} line */
function reveal(line) {
  outcomeFilter.value = tableFilter.value = search.value = "";
  filter();
  goTo((step) => step.line === line);
}

for (const [select, field] of /** @type {const} */ ([[outcomeFilter, "outcome"], [tableFilter, "table"]])) {
  const words = [...new Set(steps.map((step) => step[field]))].filter(Boolean).sort();
  for (const word of words) select.append(new Option(word, word));
  select.onchange = filter;
}
search.oninput = filter;
search.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key === "Enter") goTo(view.matches);
  if (event.key !== "Escape") return;
  search.value = "";
  filter();
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
  search.select();
};

showSource(data.summary);
showTotals(data.summary);
showFindings(data.summary, reveal);
filter();

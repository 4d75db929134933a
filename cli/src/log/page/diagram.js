// The sequence diagrams. Only the rows in view exist as elements.

const ROW = 32;
const SPARE_ROWS = 8;
const diagram = byId("diagram");

/** @type {{rows: Row[], chosen: number, matches: (step: Step) => boolean}} */
const view = { rows: [], chosen: -1, matches: () => true };

/**
 * @param {Step} step
 * @param {boolean} back Whether it is the answer.
 * @param {string} label
 */
function arrow({ from, to, outcome }, back, label) {
  const drawn = toned(el(back ? "div.arrow.back" : "div.arrow"), outcome);
  drawn.classList.toggle("leftward", from > to !== back);
  drawn.style.setProperty("--left", String(Math.min(from, to)));
  drawn.style.setProperty("--span", String(Math.abs(from - to)));
  if (label) drawn.append(el("span.label.clip", label));
  return drawn;
}

/** @param {Row} row */
function drawTitle({ step, transaction: { at, end, steps } }) {
  const about = [moment(at).time, step.task && `task ${step.task}`, counted(steps.length, "step")];
  const name = el("code.clip", step.tx || "gap");
  return el("div.row.title", name, el("span.clip", about.filter(Boolean).join(" · ")), el("span.took", duration(end - at)));
}

/** @param {Row} row */
function drawStep({ kind, step, inside }) {
  const lanes = el("div.lanes");
  if (inside) lanes.append(el("div.busy"));
  else if (step.from === APP && step.to === STASH) lanes.append(el(`div.busy.${kind}`));
  if (step.from !== step.to) {
    if (kind !== "reply") lanes.append(arrow(step, false, step.command));
    if (kind !== "request") lanes.append(arrow(step, true, kind === "reply" ? step.outcome : ""));
  }
  const about = el("span.about.clip");
  if (step.command === "dropped") {
    about.append(`${counted(step.count ?? 0, "step")} missing here`);
  } else if (kind === "reply") {
    const rows = step.count === null || step.keys ? "" : counted(step.count, "row");
    about.append(el("span.soft", [step.reason, rows].filter(Boolean).join(" · ")));
  } else {
    if (step.table) about.append(el("span", step.table));
    const text = gist(step.sql, step.table) || step.keys.replaceAll("\n", " ");
    about.append(el("code", (step.args ? `${text} ← ${step.args.replaceAll("\n", ", ")}` : text).slice(0, 300)));
  }
  const ended = kind !== "request";
  const took = el("span.took", ended ? duration(step.us) : "");
  return el("div.row", lanes, ended ? pill(step.outcome) : el("span"), took, about);
}

/** The rows on show, by place. They are kept while they stay, so that none changes under a click. */
let drawnRows = /** @type {Map<number, HTMLElement>} */ (new Map());

function drawRows() {
  const first = Math.max(0, Math.floor(diagram.scrollTop / ROW) - SPARE_ROWS);
  const rows = view.rows.slice(first, first + Math.ceil(diagram.clientHeight / ROW) + 2 * SPARE_ROWS);
  const chosen = view.rows[view.chosen]?.step;
  drawnRows = new Map(rows.map((row, n) => [first + n, drawnRows.get(first + n) ?? drawRow(row, first + n)]));
  for (const [place, element] of drawnRows) {
    if (view.rows[place].kind === "title") continue;
    element.classList.toggle("chosen", view.rows[place].step === chosen);
    element.ariaSelected = String(place === view.chosen);
  }
  const none = steps.length ? "No step matches." : "The log has no steps.";
  byId("rows").replaceChildren(...(view.rows.length ? drawnRows.values() : [el("p.hint", none)]));
  diagram.setAttribute("aria-activedescendant", drawnRows.get(view.chosen)?.id ?? "");
}

/**
 * @param {Row} row
 * @param {number} place
 */
function drawRow(row, place) {
  const element = row.kind === "title" ? drawTitle(row) : drawStep(row);
  element.style.top = `${place * ROW}px`;
  if (row.kind === "title") return element;
  const { from, to, command, outcome, us, table } = row.step;
  element.id = `row-${place}`;
  element.role = "option";
  element.ariaLabel = `${LANES[from]} to ${LANES[to]}: ${command} ${table}, ${outcome}, ${duration(us)}`;
  element.classList.toggle("unmatched", !view.matches(row.step));
  element.onclick = () => choose(place);
  return element;
}

/**
 * @param {Transaction[]} transactions
 * @param {(step: Step) => boolean} matches The other steps are dimmed.
 */
function showTransactions(transactions, matches) {
  Object.assign(view, { rows: layOut(transactions), chosen: -1, matches });
  drawnRows.clear();
  byId("rows").style.height = `${view.rows.length * ROW}px`;
  diagram.scrollTop = 0;
  drawRows();
}

/**
 * Chooses the step at a place or, from a title, the next one in `direction`, and scrolls to it.
 * @param {number} place
 */
function choose(place, direction = 1) {
  if (!view.rows.length) return;
  view.chosen = Math.min(Math.max(place, 1), view.rows.length - 1);
  if (view.rows[view.chosen].kind === "title") view.chosen += direction;
  const [least, most] = [(view.chosen + 1) * ROW - diagram.clientHeight, (view.chosen - 1) * ROW];
  diagram.scrollTop = Math.min(Math.max(diagram.scrollTop, least), most);
  showDetails(view.rows[view.chosen].step);
  drawRows();
}

diagram.onscroll = drawRows;
new ResizeObserver(drawRows).observe(diagram);
diagram.onkeydown = (/** @type {KeyboardEvent} */ event) => {
  const page = Math.floor(diagram.clientHeight / ROW) - 1;
  const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
  const move = /** @type {Record<string, number>} */ (moves)[event.key];
  if (!move) return;
  event.preventDefault();
  choose(view.chosen + move, Math.sign(move));
};

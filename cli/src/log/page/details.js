// Everything that the log has on one step.

/**
 * @param {string} name
 * @param {string[]} cells Names and values in turn. A name without a value is left out.
 */
function pairs(name, cells) {
  const list = el(name);
  for (let n = 0; n < cells.length; n += 2) {
    if (cells[n + 1]) list.append(el("dt", cells[n]), el("dd", cells[n + 1]));
  }
  return list;
}

/** @param {Step} step */
function showDetails(step) {
  const { day, time } = moment(step.at);
  const unit = step.command === "dropped" ? "Steps lost" : step.keys ? "Keys" : "Rows";
  const facts = pairs("dl", [
    "Lanes", `${LANES[step.from]} → ${LANES[step.to]}`,
    "Reason", step.reason,
    "Outcomes", step.outcomes.replaceAll("\t", " ").replaceAll("\n", ", "),
    "Table", step.table,
    "Index", step.index,
    "Level", step.level,
    "Server", step.server,
    unit, step.count === null ? "" : number(step.count),
    "Took", duration(step.us),
    "Began", day && `${time} UTC`,
    "Transaction", step.tx,
    "Task", step.task,
    "Log line", String(step.line),
  ]);
  const parts = [el("h3", step.command, pill(step.outcome))];
  const cause = data.summary.not_served.find(
    ({ outcome, reason, table }) => outcome === step.outcome && reason === step.reason && table === step.table,
  );
  if (cause) parts.push(el("h4", "Why"), el("p", `${cause.why} `, el("span.soft", cause.advice)));

  /** @type {(name: string, text: string) => void} */
  const block = (name, text) => void (text && parts.push(el("h4", name), el("pre", text)));
  /** @type {(name: string, shown: number) => string} */
  const some = (name, shown) => (shown < (step.count ?? 0) ? `${name}, the first ${shown}` : name);
  block("Statement", step.sql);
  block("Arguments", step.args.replaceAll("\n", ", "));
  block(some("Keys", step.keys.split("\n").length), step.keys);
  if (step.values) {
    const values = step.values.split("\n").map((value) => value.split("\t"));
    parts.push(el("h4", some("Values", values.length)));
    for (const cells of values) parts.push(cells.length > 1 ? pairs("dl.value", cells) : el("pre", cells[0]));
  }
  byId("details").replaceChildren(...parts, facts);
  byId("details").scrollTop = 0;
}

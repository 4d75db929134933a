// Shows the summary, which summary.rs computes.

/**
 * @typedef {{count: number, us: number}} Traffic
 * @typedef {{line: number, us: number, table: string, sql: string, outcome: string}} Finding
 * @typedef {Finding & {reason: string, count: number, why: string, advice: string}} NotServed
 * @typedef {Finding & {from: string, to: string, command: string, key: string}} Slow
 * @typedef {{line: number, us: number, sql: string, within: string, longest: number, runs: number,
 *   count: number, advice: string}} Repeat
 * @typedef {{steps: number, skipped: {foreign: number, newer: number, too_long: number},
 *   dropped: number, failed: number, start: number | null, end: number | null,
 *   calls: Traffic, cache: Traffic, database: Traffic,
 *   reads: {hit: number, stale: number, miss: number, bypass: number, hit_rate: number | null},
 *   slowest: Slow[], not_served: NotServed[], repeats: Repeat[]}} Summary
 */

/** @param {Summary} summary */
function showSource({ start, end, skipped, dropped, steps: all }) {
  const parts = [data.name, counted(all, "step")];
  if (start !== null && end !== null) {
    const { day, time } = moment(start);
    parts.push(`${duration(end - start)} from ${day} ${time.slice(0, 8)} UTC`);
  }
  byId("source").textContent = parts.join(" · ");
  document.title = `${data.name} · ${document.title}`;
  const notes = [
    dropped && `The library dropped ${counted(dropped, "step")}, since the log was written too slowly.`,
    all > steps.length && `The summary covers every step, and the diagram the first ${number(steps.length)}.`,
    skipped.foreign && `Skipped ${counted(skipped.foreign, "line")} not from an access log.`,
    skipped.newer && `Skipped ${counted(skipped.newer, "line")} of a newer format. Upgrade Rapidash to read them.`,
    skipped.too_long && `Skipped ${counted(skipped.too_long, "line")} longer than 16 MiB.`,
  ];
  for (const note of notes) if (note) byId("notes").append(el("li", note));
}

/** @param {Summary} summary */
function showTotals({ reads, calls, cache, database, failed }) {
  const [shares, legend] = [el("span.shares"), el("span.legend")];
  for (const outcome of /** @type {const} */ (["hit", "stale", "miss", "bypass"])) {
    if (!reads[outcome]) continue;
    shares.appendChild(toned(el("span"), outcome)).style.flexGrow = String(reads[outcome]);
    legend.append(toned(el("span", `${number(reads[outcome])} ${outcome}`), outcome));
  }
  /** @type {(name: string, note: Node | string, ...figure: (Node | string)[]) => HTMLElement} */
  const tile = (name, note, ...figure) => el("div", el("dt", name), el("dd.figure", ...figure), el("dd", note));
  /** @type {(name: string, traffic: Traffic) => HTMLElement} */
  const traffic = (name, { count, us }) => tile(name, `${duration(us)} in all`, number(count));
  byId("totals").append(
    reads.hit_rate === null
      ? tile("Hit rate", "no reads", "–")
      // Rounded down, so that 100% means every read.
      : tile("Hit rate", legend, `${Math.floor(reads.hit_rate * 1000) / 10}%`, shares),
    traffic("Calls", calls),
    traffic("Cache trips", cache),
    traffic("Database trips", database),
    tile("Failed", failed === 1 ? "step" : "steps", number(failed)),
  );
}

/** @param {NotServed} group */
function notServedParts({ outcome, table, sql, count, us, why, advice }) {
  const name = el("strong.clip", printable(table) || "values");
  return [
    el("span.line", pill(outcome), name, el("span.took", `${number(count)} × · ${duration(us)}`)),
    el("code.clip", printable(gist(sql, table))),
    el("span", `${why} `, el("span.soft", advice)),
  ];
}

/** @param {Repeat} repeat */
function repeatParts({ sql, within, longest, runs, count, us, advice }) {
  const total = runs > 1 ? `${number(count)} × in ${number(runs)} runs · ` : "";
  const name = el("strong.clip", `${number(longest)} times in one ${within}`);
  return [
    el("span.line", name, el("span.took", total + duration(us))),
    el("code.clip", printable(gist(sql, ""))),
    el("span.soft", advice),
  ];
}

/** @param {Slow} slow */
function slowParts({ from, to, command, table, sql, key, us }) {
  const about = printable(`${table} ${gist(sql, table) || key}`);
  const [name, lanes] = [el("strong.clip", printable(command)), el("span.soft", `${from} → ${to}`)];
  return [el("span.line", name, lanes, el("code.clip", about), el("span.took", duration(us)))];
}

/**
 * @param {Summary} summary
 * @param {(line: number) => void} reveal Shows a step in the diagram.
 */
function showFindings(summary, reveal) {
  /** @type {<T extends {line: number}>(id: string, all: T[], parts: (one: T) => Node[], first: number, none: string) => void} */
  const list = (id, all, parts, first, none) => {
    const more = byId(id).appendChild(el("button.more"));
    let shown = 0;
    const extend = (/** @type {number} */ count) => {
      const added = all.slice(shown, (shown += count)).map((finding) => {
        const button = el("button.finding", ...parts(finding));
        button.onclick = () => reveal(finding.line);
        if (finding.line > steps[steps.length - 1].line) button.setAttribute("disabled", "");
        return button;
      });
      more.before(...added);
      more.textContent = `${number(all.length - shown)} more`;
      if (shown >= all.length) more.remove();
      return added;
    };
    more.onclick = () => extend(50)[0].focus();
    if (!extend(first).length) byId(id).append(el("p.hint", none));
  };
  list("not-served", summary.not_served, notServedParts, 3, "No read missed or bypassed the cache.");
  list("repeats", summary.repeats, repeatParts, 2, "No statement ran many times in a row.");
  list("slowest", summary.slowest, slowParts, 5, "There are none.");
}

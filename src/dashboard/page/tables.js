// The tables of reads, bypasses, servers and keys.

const MAX_ROWS = 50;
const FEW_KEYS = 8;

/** @type {Record<string, string>} */
const REASONS = {
  being_filled: "Another reader was filling it",
  being_written: "A commit was under way",
  comparison: "Only SQL can compare it",
  fenced: "Its server is fenced",
  isolation: "Strict isolation",
  lapsed: "The shared state is out of date",
  mode: "The table is switched off",
  no_index: "No cached index fits",
  own_write: "The transaction wrote it",
  raw_sql: "The query has raw SQL",
  reloading: "The table is reloading",
  requested: "The query asked to",
  retry: "A retried transaction",
  row_lock: "The query locks rows",
  schema_changed: "The table has changed",
  shadow: "The table is in shadow mode",
  too_large: "Too large to store",
  too_many_keys: "Too many keys",
  unavailable: "Its server did not answer",
  uncached: "The table is not cached",
};

/** @type {Record<string, string>} */
const TRENDS = { new: "New", rising: "↗ Rising", stable: "→ Stable", falling: "↘ Falling" };

/** @type {(classes: string, ...children: (Node | string)[]) => HTMLElement} */
const cell = (classes, ...children) => element("td", classes, ...children);

/** @param {string} text */
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * @param {string} id
 * @param {HTMLElement[][]} rows
 * @param {string} remark A last line across the table, if not empty.
 */
function fillTable(id, rows, remark) {
  const across = cell("empty", remark);
  across.setAttribute("colspan", String(byId(id).closest("table")?.rows[0].cells.length));
  byId(id).replaceChildren(...[...rows, ...(remark ? [[across]] : [])].map((row) => element("tr", "", ...row)));
}

/**
 * A keyspace counts a miss only at its last tier, so its tiers share a row and a rate.
 * @param {Reads[]} reads
 */
function byIndex(reads) {
  const groups = /** @type {Map<string, Reads[]>} */ (new Map());
  for (const row of reads) {
    const id = JSON.stringify([row.table, row.level, row.level === "last" ? "" : row.index]);
    groups.set(id, [...(groups.get(id) ?? []), row]);
  }
  return [...groups.values()].map((rows) => ({ rows, ...outcomes(rows) }));
}

/** @param {Reads[]} reads */
function drawTables(reads) {
  const groups = byIndex(reads).filter((group) => group.all > 0);
  // The busiest are chosen, but keep their order by name, so that rows do not jump.
  const busiest = new Set(groups.toSorted((a, b) => b.all - a.all).slice(0, MAX_ROWS));
  const rows = groups.filter((group) => busiest.has(group)).map(({ rows, hit, miss, bypass, all }) => {
    const { table, level } = rows[0];
    const tier = (/** @type {Reads} */ row) =>
      rows.length > 1 ? `${row.index} ${percent(row.hits / all)}` : row.index;
    const index = rows.map(tier).join(", ");
    const outcome = bar([["hit", hit / all], ["miss", miss / all], ["bypass", bypass / all]]);
    outcome.role = "img";
    outcome.title = `${amount(hit)} hits, ${amount(miss)} misses, ${amount(bypass)} bypasses`;
    return [
      table ? cell("", code(table)) : cell("muted", "Plain values"),
      index ? cell("", code(index)) : cell("muted", NONE),
      cell("muted", capital(level)),
      cell("number", amount(all)),
      cell("fill", outcome),
      cell("number", percent(hit / all)),
    ];
  });
  const left = groups.length - rows.length;
  const remark = left ? `${amount(left)} quieter ones are in the Prometheus metrics.` : "";
  fillTable("tables", rows, rows.length ? remark : "Nothing has been read in this period.");
  const levels = ["first", "second", "last"].flatMap((level) => {
    const { hit, all } = outcomes(reads.filter((row) => row.level === level));
    return all ? [legendEntry(`${capital(level)} level`, percent(hit / all))] : [];
  });
  byId("levels").replaceChildren(...levels);
}

/** @param {Reads[]} reads */
function drawReasons(reads) {
  const counts = /** @type {Map<string, number>} */ (new Map());
  for (const [why, n] of reads.flatMap((row) => Object.entries(row.bypasses))) {
    if (n > 0) counts.set(why, n + (counts.get(why) ?? 0));
  }
  const all = sum([...counts.values()]);
  const items = [...counts].sort((a, b) => b[1] - a[1]).map(([why, n]) => {
    const name = element("span", "", REASONS[why] ?? "", code(why));
    return element("li", "", name, element("span", "number", amount(n)), bar([["bypass", n / all]]));
  });
  byId("reasons").replaceChildren(...(all ? items : [element("li", "empty", "No read has bypassed it.")]));
}

/** @param {Server} server */
const isUp = (server) => server.health === "up" && server.breaker === "closed";

/** @param {Server[]} servers */
function drawServers(servers) {
  const rows = servers.map((server) => {
    const { name, health, breaker, errors, latency } = server;
    // A server that nobody has fenced is still of no use behind an open breaker.
    const state = health === "up" && !isUp(server) ? "unreachable" : health;
    const tone = isUp(server) ? "good" : health === "warming" ? "warn" : "bad";
    return [
      cell("", code(name)),
      cell("", element("span", `state ${tone}`, capital(state))),
      cell("", element("span", breaker === "closed" ? "muted" : "bad", capital(breaker))),
      cell("number", amount(latency?.count ?? 0)),
      cell("number", element("span", errors ? "bad" : "muted", amount(errors))),
      cell("fill", histogram(latency)),
      ...[0.5, 0.95, 0.99].map((share) => cell("number", duration(percentile(latency, share)))),
    ];
  });
  fillTable("servers", rows, rows.length ? "" : "This cache has no servers.");
}

/**
 * @param {Ranking} ranking
 * @param {boolean} showsAll
 */
function drawKeys({ keys, total }, showsAll) {
  const slots = Math.max(0, ...keys.map((key) => key.series.length));
  const rows = keys.slice(0, showsAll ? keys.length : FEW_KEYS).map((key) => {
    const tone = key.hot ? "hot" : "bypass";
    return [
      cell("rank", String(key.rank)),
      cell("", code(key.key), key.hot ? element("span", "badge", "hot") : ""),
      cell("muted", capital(key.source)),
      cell("number", amount(key.count)),
      cell("fill", bar([[tone, key.count / keys[0].count]])),
      cell("number", percent(key.count / Math.max(total, key.count))),
      cell("history", sparkline(key.series, slots, tone)),
      cell(key.trend === "rising" ? "" : "muted", TRENDS[key.trend] ?? key.trend),
    ];
  });
  fillTable("keys", rows, rows.length ? "" : "No key has been read from a cache server lately.");
  byId("more").hidden = keys.length <= FEW_KEYS;
  byId("more").ariaExpanded = String(showsAll);
  setText("more", showsAll ? "Show fewer" : `Show ${keys.length}`);
}


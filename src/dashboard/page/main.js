// Polls the process, and keeps the page in step with it and with the controls.

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const NOTICE_MS = 30_000;
// A relative URL would miss the prefix when the page's own has no trailing slash.
const BASE = location.origin + location.pathname.replace(/\/*$/, "/");

let past = /** @type {Past} */ ({ snapshots: [], moments: [] });
/** What is shown while the page is paused. Polling goes on, so the charts have no gap. */
let paused = /** @type {Past | undefined} */ (undefined);
let fault = "";
let restarted = -Infinity;
let showsAllKeys = false;

const hitRate = (/** @type {Outcomes} */ reads) => reads.hit / reads.all;

const drawRate = timeChart("rate", {
  layers: [{ tone: "hit", value: hitRate }],
  range(moments) {
    const least = Math.min(...moments.map(hitRate).filter(Number.isFinite), Infinity);
    return [least === Infinity ? 0 : ([0.9, 0.8, 0.6].find((low) => low < least) ?? 0), 1];
  },
  label: (share) => `${Math.round(100 * share)}%`,
  legend: (moment) => [legendEntry("All levels", percent(moment ? hitRate(moment) : NaN), "hit")],
});

/** @type {["hit" | "miss" | "bypass", string][]} */
const OUTCOMES = [["hit", "Hits"], ["miss", "Misses"], ["bypass", "Bypasses"]];

const drawReads = timeChart("reads", {
  layers: OUTCOMES.map(([tone]) => ({ tone, value: (moment) => moment[tone] })),
  range: (moments) => [0, ceiling(Math.max(0, ...moments.map((moment) => moment.all)))],
  label: (n) => COMPACT.format(n),
  legend: (moment) =>
    OUTCOMES.map(([tone, label]) => legendEntry(label, moment ? amount(moment[tone]) : NONE, tone)),
});

/** @param {Log | null} log */
function logFigure(log) {
  if (!log) return [NONE, "no table is followed"];
  if (!log.records) return log.backlog ? [NONE, "it cannot be read"] : ["0", "records, no lag"];
  const lag = log.lag < 10 ? duration(log.lag) : `${amount(log.lag)} s`;
  return [amount(log.records) + (log.backlog ? "+" : ""), `${log.records === 1 ? "record" : "records"}, lag ${lag}`];
}

/**
 * @param {Snapshot} period
 * @param {string} name Such as "since the process started".
 */
function drawFigures({ reads, database, servers, log, ranking }, name) {
  const all = outcomes(reads);
  const [up, errors] = [servers.filter(isUp).length, sum(servers.map((server) => server.errors))];
  const [median, slow] = [0.5, 0.99].map((share) => duration(percentile(database, share)));
  const figures = {
    rate: [percent(hitRate(all)), `${amount(all.miss)} missed, ${amount(all.bypass)} bypassed`],
    reads: [amount(all.all), name],
    statements: [amount(database?.count ?? 0), database?.count ? `p50 ${median}, p99 ${slow}` : ""],
    up: servers.length
      ? [`${up} of ${servers.length}`, `${amount(errors)} ${errors === 1 ? "error" : "errors"}`]
      : [NONE, "none are set up"],
    log: logFigure(log),
    hot: [amount(ranking.hot), ranking.threshold ? `threshold: ${amount(ranking.threshold)} reads` : ""],
  };
  for (const [id, [value, note]] of Object.entries(figures)) {
    setText(id, value);
    setText(`${id}-note`, note);
  }
  byId("up").classList.toggle("bad", up < servers.length);
  byId("log").classList.toggle("bad", Boolean(log?.backlog));
}

function notice() {
  if (fault) return `The process does not answer (${fault}). Any figures are its last. Trying again every second.`;
  if (past.snapshots.at(-1)?.current === false) {
    return "The process cannot read the control table, so the database answers its reads of rows.";
  }
  return performance.now() - restarted < NOTICE_MS
    ? "The process has restarted, or another one answered. The charts start afresh."
    : "";
}

function drawConnection() {
  const [text, tone] = fault ? ["Connection lost", "bad"] : paused ? ["Paused", "warn"] : ["Live", "good"];
  setText("connection", text);
  byId("connection").className = `state ${tone}`;
  document.body.classList.toggle("lost", Boolean(fault));
  setText("notice", notice());
  byId("notice").hidden = !notice();
}

function draw() {
  const { snapshots, moments } = paused ?? past;
  const [first, now] = [snapshots[0], snapshots.at(-1)];
  if (!now) return;
  // One snapshot has no recent period, and totals say more than an empty page.
  const isRecent = first !== now && byId("recent").matches(":checked");
  const period = isRecent ? since(first, now) : now;
  const seconds = Math.round(now.seconds - first.seconds);
  const recent = Math.abs(seconds - RECENT_SECONDS) < 3 ? "minute" : `${seconds} s`;
  drawFigures(period, isRecent ? `in the last ${recent}` : "since the process started");
  drawRate(moments);
  drawReads(moments);
  drawTables(period.reads);
  drawReasons(period.reads);
  drawServers(period.servers);
  drawKeys(period.ranking, showsAllKeys);
}

async function poll() {
  try {
    const response = await fetch(`${BASE}snapshot`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    const now = /** @type {Snapshot} */ (await response.json());
    const last = past.snapshots.at(-1);
    if (last && last.instance !== now.instance) restarted = performance.now();
    past = extended(past, now);
    fault = "";
  } catch (error) {
    fault = error instanceof Error ? error.message : String(error);
  }
  setTimeout(poll, POLL_MS);
  drawConnection();
  if (!paused) draw();
}

byId("pause").addEventListener("click", () => {
  paused = paused ? undefined : past;
  setText("pause", paused ? "Resume" : "Pause");
  drawConnection();
  draw();
});
byId("more").addEventListener("click", () => {
  showsAllKeys = !showsAllKeys;
  draw();
});
for (const id of ["recent", "whole"]) byId(id).addEventListener("change", draw);
byId("metrics-link").setAttribute("href", `${BASE}metrics`);
byId("keys-link").setAttribute("href", `${BASE}hot-keys`);
poll();

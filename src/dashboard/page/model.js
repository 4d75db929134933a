// Snapshots of rising counts, and the differences between them.

/**
 * @typedef {{count: number, buckets: [bound: number, within: number][]}} Latency
 * @typedef {{table: string, index: string, level: string, hits: number, misses: number,
 *   bypasses: Record<string, number>}} Reads
 * @typedef {{name: string, health: string, breaker: string, errors: number,
 *   latency: Latency | null}} Server
 * @typedef {{key: string, rank: number, count: number, hot: boolean, trend: string, source: string,
 *   series: number[]}} Key
 * @typedef {{total: number, threshold: number, hot: number, keys: Key[]}} Ranking
 * @typedef {{records: number, backlog: boolean, lag: number}} Log
 * @typedef {{instance: number, seconds: number, current: boolean, reads: Reads[], servers: Server[],
 *   database: Latency | null, log: Log | null, ranking: Ranking}} Snapshot
 * @typedef {{hit: number, miss: number, bypass: number, all: number}} Outcomes
 * @typedef {Outcomes & {at: number}} Moment Reads a second, up to a time on the process's clock.
 * @typedef {{snapshots: Snapshot[], moments: Moment[]}} Past
 */

const RECENT_SECONDS = 60;
const CHART_SECONDS = 300;

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/**
 * @param {Reads[]} reads
 * @returns {Outcomes}
 */
function outcomes(reads) {
  const hit = sum(reads.map((row) => row.hits));
  const miss = sum(reads.map((row) => row.misses));
  const bypass = sum(reads.flatMap((row) => Object.values(row.bypasses)));
  return { hit, miss, bypass, all: hit + miss + bypass };
}

/**
 * The past with one more snapshot, or a new one if the snapshot is another process's.
 * @param {Past} past
 * @param {Snapshot} now
 * @returns {Past}
 */
function extended(past, now) {
  const last = past.snapshots.at(-1);
  if (last?.instance !== now.instance) return { snapshots: [now], moments: [] };
  const seconds = now.seconds - last.seconds;
  if (seconds <= 0) return past;
  const { hit, miss, bypass, all } = outcomes(since(last, now).reads);
  const moment = {
    at: now.seconds,
    hit: hit / seconds,
    miss: miss / seconds,
    bypass: bypass / seconds,
    all: all / seconds,
  };
  // After a long gap, the last snapshot is still the only one to count from.
  const kept = past.snapshots.filter((old) => old === last || now.seconds - old.seconds <= RECENT_SECONDS);
  return {
    snapshots: [...kept, now],
    moments: [...past.moments.filter((old) => now.seconds - old.at <= CHART_SECONDS), moment],
  };
}

/**
 * `now`, with only what was counted after `then`.
 * @param {Snapshot} then
 * @param {Snapshot} now
 * @returns {Snapshot}
 */
function since(then, now) {
  const id = (/** @type {Reads} */ row) => JSON.stringify([row.table, row.index, row.level]);
  const before = new Map(then.reads.map((row) => [id(row), row]));
  const reads = now.reads.map((row) => {
    const old = before.get(id(row));
    if (!old) return row;
    const reasons = Object.entries(row.bypasses).map(([why, n]) => [why, n - (old.bypasses[why] ?? 0)]);
    const bypasses = Object.fromEntries(reasons);
    return { ...row, hits: row.hits - old.hits, misses: row.misses - old.misses, bypasses };
  });
  const servers = now.servers.map((server) => {
    const old = then.servers.find(({ name }) => name === server.name);
    const errors = server.errors - (old?.errors ?? 0);
    return { ...server, errors, latency: latencySince(old?.latency ?? null, server.latency) };
  });
  return { ...now, reads, servers, database: latencySince(then.database, now.database) };
}

/**
 * @param {Latency | null} then
 * @param {Latency | null} now
 * @returns {Latency | null}
 */
function latencySince(then, now) {
  if (!then || !now) return now;
  return {
    count: now.count - then.count,
    buckets: now.buckets.map(([bound, within], at) => [bound, within - then.buckets[at][1]]),
  };
}

/**
 * Interpolates within a bucket, as Prometheus does.
 * @param {Latency | null} latency
 * @param {number} share
 */
function percentile(latency, share) {
  if (!latency?.count) return NaN;
  const wanted = share * latency.count;
  let [floor, below] = [0, 0];
  for (const [bound, within] of latency.buckets) {
    if (within >= wanted) return floor + ((bound - floor) * (wanted - below)) / (within - below);
    [floor, below] = [bound, within];
  }
  return Infinity;
}


// Charts over time, sparklines and bars.

/**
 * @typedef {[x: number, y: number]} Point
 * @typedef {object} Plot
 * @property {{tone: string, value: (moment: Moment) => number}[]} layers Stacked, lowest first.
 * @property {(moments: Moment[]) => [low: number, high: number]} range
 * @property {(value: number) => string} label
 * @property {(moment: Moment | undefined) => HTMLElement[]} legend
 */

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {Point[]} points */
const trace = (points) => points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L");

/**
 * An area between two edges, with a line along the upper one.
 * @param {Point[]} upper
 * @param {Point[]} lower
 * @param {string} tone
 * @param {boolean} lined
 */
function band(upper, lower, tone, lined) {
  const area = shape("path", { class: `area ${tone}`, d: `M${trace([...upper, ...lower.toReversed()])}Z` });
  // The last step makes a dot of a single point.
  return lined ? [area, shape("path", { class: `line ${tone}`, d: `M${trace(upper)}h0` })] : [area];
}

/** A round number at or above `n`, whose half is round too. @param {number} n */
function ceiling(n) {
  if (n <= 2) return 2;
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * power >= n) ?? 10);
}

/**
 * Makes a chart follow the pointer and the arrow keys, and returns what gives it new moments.
 * @param {string} name
 * @param {Plot} plot
 * @returns {(moments: Moment[]) => void}
 */
function timeChart(name, plot) {
  const chart = byId(`${name}-chart`);
  let moments = /** @type {Moment[]} */ ([]);
  let picked = /** @type {Moment | undefined} */ (undefined);
  let x = (/** @type {number} */ at) => at;

  function draw() {
    const { width, height } = chart.getBoundingClientRect();
    const [left, right, top, bottom] = [40, width - 2, 8, height - 24];
    const now = moments.at(-1)?.at ?? 0;
    const held = now - (moments[0]?.at ?? 0);
    const span = [60, 120, 240].find((seconds) => seconds >= held) ?? CHART_SECONDS;
    const [low, high] = plot.range(moments);
    x = (at) => right - ((now - at) / span) * (right - left);
    const y = (/** @type {number} */ value) => bottom - ((value - low) / (high - low)) * (bottom - top);

    const parts = [low, (low + high) / 2, high].flatMap((value) => [
      shape("path", { class: "grid", d: `M${left},${y(value)}H${right}` }),
      shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, plot.label(value)),
    ]);
    ["end", "middle", "start"].forEach((anchor, step) => {
      const age = (span * step) / 2;
      parts.push(shape("text", { x: x(now - age), y: height - 6, "text-anchor": anchor }, ago(age)));
    });
    for (const run of runs(moments, plot.layers[0].value)) {
      /** @type {(layers: number) => Point[]} */
      const edge = (layers) =>
        run.map((moment) => {
          const stacked = sum(plot.layers.slice(0, layers).map((layer) => layer.value(moment)));
          return [x(moment.at), y(Math.max(low, stacked))];
        });
      plot.layers.forEach(({ tone }, at) => parts.push(...band(edge(at + 1), edge(at), tone, at === 0)));
    }
    if (!moments.some((moment) => moment.all > 0)) {
      const middle = { x: (left + right) / 2, y: y((low + high) / 2) - 10, "text-anchor": "middle" };
      parts.push(shape("text", middle, "Waiting for reads"));
    }
    if (picked && !moments.includes(picked)) picked = undefined;
    if (picked) parts.push(shape("path", { class: "cursor", d: `M${x(picked.at)},${top}V${bottom}` }));
    chart.replaceChildren(...parts);
    const when = element("span", "", picked ? ago(now - picked.at) : "");
    byId(`${name}-legend`).replaceChildren(when, ...plot.legend(picked ?? moments.at(-1)));
  }

  const pick = (/** @type {Moment | undefined} */ moment) => {
    picked = moment;
    draw();
  };
  chart.addEventListener("pointermove", (event) => {
    const pointer = event.clientX - chart.getBoundingClientRect().left;
    pick(moments.find((moment) => x(moment.at) >= pointer) ?? moments.at(-1));
  });
  chart.addEventListener("keydown", (event) => {
    const [last, at] = [moments.length - 1, picked ? moments.indexOf(picked) : moments.length - 1];
    const to = { ArrowLeft: Math.max(at - 1, 0), ArrowRight: Math.min(at + 1, last), Home: 0, End: last, Escape: -1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(moments[to]);
  });
  for (const kind of ["pointerleave", "blur"]) chart.addEventListener(kind, () => pick(undefined));
  new ResizeObserver(draw).observe(chart);
  return (latest) => {
    moments = latest;
    draw();
  };
}

/**
 * The stretches that a line may join. A lost connection or a missing value leaves a gap.
 * @param {Moment[]} moments
 * @param {(moment: Moment) => number} value
 */
function runs(moments, value) {
  const all = /** @type {Moment[][]} */ ([[]]);
  moments.forEach((moment, at) => {
    const isKnown = Number.isFinite(value(moment));
    if (!isKnown || moment.at - moments[at - 1]?.at > 5) all.push([]);
    if (isKnown) all[all.length - 1].push(moment);
  });
  return all.filter((run) => run.length > 0);
}

/**
 * @param {number[]} values
 * @param {number} slots How many values would fill it.
 * @param {string} tone
 */
function sparkline(values, slots, tone) {
  const most = Math.max(1, ...values);
  /** @type {Point[]} */
  const upper = values.map((n, at) => [120 - (120 * (values.length - 1 - at)) / Math.max(slots - 1, 1), 19 - (17 * n) / most]);
  const parts = values.length ? band(upper, upper.map(([x]) => [x, 20]), tone, true) : [];
  return shape("svg", { class: "spark", viewBox: "0 0 120 20", "aria-hidden": "true" }, ...parts);
}

/** @param {[tone: string, share: number][]} parts */
function bar(parts) {
  const marks = parts.filter(([, share]) => share > 0).map(([tone, share]) => {
    const mark = element("i", tone);
    mark.style.width = `${100 * share}%`;
    return mark;
  });
  return element("div", "bar", ...marks);
}

/** @param {Latency | null} latency */
function histogram(latency) {
  const buckets = latency?.buckets ?? [];
  const counts = buckets.map(([, within], at) => within - (buckets[at - 1]?.[1] ?? 0));
  const marks = counts.map((n, at) => {
    const mark = element("i", n > 0 ? "hit" : "");
    mark.style.height = `${(100 * n) / Math.max(1, ...counts)}%`;
    mark.title = `Up to ${duration(buckets[at][0])}: ${amount(n)}`;
    return mark;
  });
  return element("div", "histogram", ...marks);
}


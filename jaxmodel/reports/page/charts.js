// One function for each chart.

const [BLUE, ORANGE, GREY] = ["#2a6fb0", "#e07b28", "#9aa0a6"];
const SERIES = [BLUE, ORANGE, "#3d9970", "#8e5ea2", "#c0392b", "#17a2b8", "#7f6a4f"];
const STACK_COLOURS = [GREY, "#3d9970", "#8fbce6", BLUE, "#f2c14e", "#d1495b", "#8e5ea2", "#9aa0a655"];

const NARROW = 640; // pixels

// A colour of the style sheet, in the present theme.
function themed(name) {
  const probe = document.body.appendChild(element("span", { style: `color: var(--${name})` }));
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

// Sizes are always given. Plotly's own resizing takes the height from the holder, which has none while it redraws.
function draw(id, traces, { xaxis, yaxis, height = 280, ...layout } = {}) {
  const [ink, rule, faint, paper] = ["ink", "rule", "faint", "paper"].map(themed);
  const axis = { automargin: true, gridcolor: rule, zerolinecolor: faint, fixedrange: true, ticklabelstandoff: 5 };
  const common = {
    width: byId(id).clientWidth,
    height,
    margin: { l: 10, r: 20, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12, color: ink },
    paper_bgcolor: paper,
    plot_bgcolor: paper,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    colorway: SERIES,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
  byId(id).style.height = `${height}px`;
  Plotly.react(id, traces, { ...common, ...layout }, { displayModeBar: false });
}

const DOWNWARD = { type: "category", autorange: "reversed" };

// Horizontal bars, each labelled with its formatted value.
function bars(labels, values, format, options = {}) {
  const text = values.map((value) => (value == null ? "" : format(value)));
  const labelled = { text, textposition: "outside", cliponaxis: false, constraintext: "none", hoverinfo: "y+text+name" };
  return { type: "bar", orientation: "h", y: labels, x: values, name: "", ...labelled, ...options };
}

const room = (values) => ({ range: [0, 1.18 * Math.max(1e-9, ...values)] });

// Long names stand above their bars, where they take no room from them.
function drawStacks(id, rows, parts) {
  const width = byId(id).clientWidth;
  const labels = rows.map((row) => literal(shortened(row.label, Math.floor(width / 7.5) - row.suffix.length) + row.suffix));
  const above = width <= NARROW || rows.some((row) => 7 * (row.label + row.suffix).length > width / 3);
  const place = { x: 0, xref: "paper", xanchor: "left", yanchor: "bottom", yshift: 6, showarrow: false };
  const positions = rows.map((_, position) => position);
  const traces = parts.map((part, index) => ({
    type: "bar",
    orientation: "h",
    name: part,
    y: positions,
    x: rows.map((row) => row.stack[index] * row.seconds),
    hovertext: rows.map((row) => `${time(row.stack[index] * row.seconds)}, ${percent(row.stack[index])}`),
    hoverinfo: "text+name",
    hoverlabel: { namelength: -1 },
    marker: { color: STACK_COLOURS[index] },
  }));
  draw(id, traces, {
    barmode: "stack",
    bargap: above ? 0.62 : 0.2,
    showlegend: false,
    height: 50 + (above ? 40 : 24) * rows.length,
    annotations: above ? labels.map((text, y) => ({ ...place, text, y })) : [],
    xaxis: { ticksuffix: "s", exponentformat: "SI", minexponent: 0 },
    yaxis: { range: [rows.length - 0.5, above ? -0.8 : -0.5], tickvals: above ? [] : positions, ticktext: labels, showgrid: false, zeroline: false },
  });
}

function drawStack(id, stack, cycles, meanings) {
  const hovertext = Object.values(meanings).map((meaning, part) => `${number(stack[part] * cycles)} cycles ${meaning}`);
  const trace = bars(Object.keys(meanings), stack, percent, { marker: { color: STACK_COLOURS }, hovertext });
  draw(id, [trace], { xaxis: { tickformat: ".0%", ...room(stack) }, yaxis: DOWNWARD });
}

function drawEnergy(launch, meanings) {
  const hovertext = Object.values(meanings).map((meaning, part) => `${energy(launch.energy[part] * launch.joules)}: ${meaning}`);
  const trace = bars(Object.keys(meanings), launch.energy, percent, { hovertext });
  draw("energy", [trace], { xaxis: { tickformat: ".0%", ...room(launch.energy) }, yaxis: { ...DOWNWARD, dtick: 1 } });
}

function drawResources({ busy, shares }) {
  const size = (key) => Math.max(busy[key] ?? 0, shares[key] ?? 0);
  const keys = Object.keys({ ...shares, ...busy }).sort((a, b) => size(b) - size(a)).slice(0, 8);
  const series = Object.entries({ busy, "share of the time": shares });
  const traces = series.map(([name, values]) => bars(keys, keys.map((key) => values[key] ?? null), percent, { name, textfont: { size: 10 } }));
  draw("resources", traces, { xaxis: { tickformat: ".0%", ...room(keys.map(size)) }, yaxis: DOWNWARD });
}

// Warp instructions take the place of floating-point operations, so that it holds for integer kernels too.
function drawRoofline(launch, instructions, gpu) {
  const rate = instructions / launch.seconds;
  const levels = Object.entries(gpu.peak_bytes).map(([name, peak], index) => {
    const intensity = instructions / sum(launch.bytes[name]);
    return { name, peak, intensity, ridge: gpu.peak_issue / peak, color: SERIES[index] };
  });
  const xs = levels.flatMap((level) => [level.ridge, level.intensity]).filter((x) => x > 0 && isFinite(x));
  const [low, high] = [Math.min(...xs) / 8, Math.max(...xs) * 4];
  const traces = levels.flatMap(({ name, peak, intensity, ridge, color }, index) => [
    { name, legendgroup: name, x: [low, ridge, high], y: [low * peak, gpu.peak_issue, gpu.peak_issue], mode: "lines", line: { color, width: 1.5 }, hoverinfo: "skip" },
    {
      legendgroup: name,
      showlegend: false,
      x: isFinite(intensity) ? [intensity] : [],
      y: [rate],
      mode: "markers",
      marker: { color, size: 16 - 4 * index }, // nested, since levels often see the same traffic
      hoverinfo: "text",
      text: [`${name}: ${number(intensity)} instructions a byte, ${percent(rate / Math.min(gpu.peak_issue, intensity * peak))} of its roof`],
    },
  ]);
  const axis = (text) => ({ type: "log", dtick: 1, title: { text, standoff: 10, font: { size: 12 } } });
  draw("roofline", traces, { xaxis: axis("warp instructions a byte"), yaxis: { ...axis("warp instructions a second"), exponentformat: "SI" } });
}

function drawTraffic(launch) {
  const levels = Object.keys(launch.bytes);
  const traces = ["read", "written"].map((name, way) => bars(levels, levels.map((level) => launch.bytes[level][way]), bytes, { name }));
  draw("traffic", traces, { xaxis: { visible: false, ...room(Object.values(launch.bytes).flat()) }, yaxis: DOWNWARD });
}

function drawOccupancy(launch) {
  const limits = Object.entries(launch.occupancy_limits).filter(([, blocks]) => blocks != null && blocks < 1e5);
  const [keys, blocks] = [0, 1].map((side) => limits.map((limit) => limit[side]));
  const color = blocks.map((count) => (count === launch.occupancy_limits[launch.limiter] ? ORANGE : GREY));
  draw("occupancy", [bars(keys, blocks, number, { marker: { color } })], {
    xaxis: { title: { text: "blocks that each allows on an SM", font: { size: 12 } }, ...room(blocks) },
    yaxis: DOWNWARD,
  });
}

function drawSensitivity(id, ranking) {
  const labels = ranking.map((row) => `${row.key} (${row.value})`);
  const traces = Object.entries({ halved: ORANGE, doubled: BLUE }).map(([name, color]) => ({
    type: "bar",
    orientation: "h",
    name,
    y: labels,
    x: ranking.map((row) => (row[name] == null ? null : row[name] - 1)),
    hovertext: ranking.map((row) => `${name}: ${change(row[name] - 1)}; elasticity ${row.elasticity.toFixed(2)}`),
    hoverinfo: "y+text",
    marker: { color },
  }));
  draw(id, traces, { barmode: "overlay", xaxis: { tickformat: "+.0%" }, yaxis: { ...DOWNWARD, dtick: 1 } });
}

function drawMissRatio(id, { sizes, miss_ratio }, size) {
  const text = sizes.map((size, index) => `${bytes(size)}: ${percent(miss_ratio[index], 1)}`);
  const tickvals = sizes.filter((size) => Number.isInteger(Math.log2(size) / 2));
  const absent = { text: "No access reaches this cache", showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 };
  draw(id, [{ x: sizes, y: miss_ratio, text, hoverinfo: "text", mode: "lines" }], {
    height: 230,
    hovermode: "x",
    xaxis: { type: "log", tickvals, ticktext: tickvals.map(bytes), range: [sizes[0], sizes.at(-1)].map(Math.log10) },
    yaxis: { tickformat: ".0%", range: [0, 1.04] },
    shapes: [{ type: "line", x0: size, x1: size, y0: 0, y1: 1, yref: "paper", line: { color: GREY, dash: "dot" } }],
    annotations: miss_ratio.every((ratio) => ratio == null) ? [absent] : [],
  });
}

// `series` has, for each GPU, {name, seconds, factors, labels, ratios}.
function drawWhatIf(id, series) {
  const traces = series.map(({ name, seconds, factors, labels, ratios }) => ({
    name: literal(name),
    x: factors,
    y: ratios.map((ratio) => (ratio == null ? null : ratio * seconds)),
    text: ratios.map((ratio, index) => `${labels[index]}: ${time(ratio * seconds)} (${change(ratio - 1)})`),
    hoverinfo: series.length > 1 ? "text+name" : "text",
    mode: "lines+markers",
    marker: { size: factors.map((factor) => (factor === 1 ? 10 : 4)), line: { width: 0 }, opacity: 1 },
  }));
  const tickvals = [0.25, 0.5, 1, 2, 4];
  const own = (factor) => series.length === 1 && series[0].labels[series[0].factors.findIndex((f) => Math.abs(f / factor - 1) < 0.01)];
  draw(id, traces, {
    height: 230,
    hovermode: "x",
    xaxis: { type: "log", tickvals, ticktext: tickvals.map((factor) => own(factor) || `×${factor}`), range: [-0.65, 0.65] },
    yaxis: { rangemode: "tozero", ticksuffix: "s", exponentformat: "SI", minexponent: 0 },
  });
}

function drawMeasured(rows) {
  const cycles = rows.flatMap((row) => [row.measured_cycles, row.predicted_cycles]).sort((a, b) => a - b);
  const [low, high] = [cycles[0] / 1.5, cycles.at(-1) * 1.5];
  const band = { name: "within 10%", x: [low, high, high, low], y: [low * 0.9, high * 0.9, high * 1.1, low * 1.1] };
  const points = {
    name: "launches",
    x: rows.map((row) => row.measured_cycles),
    y: rows.map((row) => row.predicted_cycles),
    text: rows.map((row) => `${literal(row.label)} ${row.settings}: ${change(row.error)}`),
    hoverinfo: "text",
    mode: "markers",
    marker: { color: BLUE, size: 7, opacity: 0.75 },
  };
  const axis = (text) => ({ type: "log", title: { text }, range: [low, high].map(Math.log10), dtick: "D2", tickformat: "~s", fixedrange: false });
  const traces = [{ ...band, mode: "none", fill: "toself", fillcolor: themed("rule"), hoverinfo: "skip" }, points];
  draw("scatter", traces, { height: 480, xaxis: axis("measured cycles"), yaxis: axis("predicted cycles") });
}

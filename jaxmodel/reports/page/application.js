// The data, and the tables and chart of the whole application.

const data = JSON.parse(byId("data").textContent);
const parts = Object.keys(data.stack);
const studyOf = new Map(data.studied.map((launch, study) => [launch, study]));
const gpu = () => data.gpus[byId("gpu").selectedIndex];
const kernelOf = (launch) => data.kernels[data.launches[launch].kernel];

// Some launches as one row. `longest` is the one to explain.
function combined(members, view = gpu()) {
  const launches = members.map((member) => view.launches[member]);
  const seconds = sum(launches.map((launch) => launch.seconds));
  const stack = parts.map((_, part) => sum(launches.map((launch) => launch.stack[part] * launch.seconds)) / seconds);
  const blame = new Map();
  for (const launch of launches) blame.set(launch.bottleneck, (blame.get(launch.bottleneck) ?? 0) + launch.seconds);
  const longest = members.reduce((a, b) => (view.launches[b].seconds > view.launches[a].seconds ? b : a));
  const bottleneck = [...blame].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
  const times = data.gpus.map((other) => sum(members.map((member) => other.launches[member].seconds)));
  return { members, longest, seconds, stack, bottleneck, times, label: kernelOf(longest).short };
}

const everyLaunch = data.launches.map((_, launch) => launch);
const launchesOf = data.kernels.map(() => []);
for (const launch of everyLaunch) launchesOf[data.launches[launch].kernel].push(launch);
// The kernel that takes the most time, by its longest launch.
const heaviest = () => launchesOf.map((members) => combined(members, data.gpus[0])).reduce((a, b) => (b.seconds > a.seconds ? b : a)).longest;
let chosen = 0;

function stackBar(stack) {
  const piece = (share, part) =>
    element("span", { style: `width: ${100 * share}%; background: ${STACK_COLOURS[part]}`, title: `${parts[part]} ${percent(share)}` });
  return element("div", { className: "stack" }, ...stack.map(piece));
}

const specOf = (view) => [...view.headline, view.fitted_to ? "fitted" : "not fitted"].map((fact) => fact.replaceAll(" ", "\u00a0")).join(", ");

function showGpus() {
  const rows = data.gpus.map((view) => ({ ...combined(everyLaunch, view), view }));
  const columns = [
    { title: "GPU", text: true, style: "long", value: (row) => [row.view.name, ...row.view.changed].join(" "), tip: (row) => row.view.description },
    { title: "time", value: (row) => row.view.seconds, show: (seconds) => element("b", {}, time(seconds)) },
    { title: "likely", text: true, style: "lesser", value: (row) => row.view.seconds_range.map(time).join(" to "), tip: () => "Four of five measurements should fall here." },
    rows.length > 1 && { title: "speed-up", value: (row) => rows[0].seconds / row.seconds, show: (ratio) => `${ratio.toFixed(2)}×` },
    { title: "cycles", style: "lesser", value: (row) => row.view.cycles },
    { title: "energy", style: "lesser", value: (row) => row.view.joules, show: energy },
    { title: "power", style: "lesser", value: (row) => row.view.watts, show: (watts, row) => `${row.view.power_is_estimate ? "about " : ""}${whole.format(watts)} W` },
    { title: "main bottleneck", text: true, value: (row) => row.bottleneck },
    { title: "spec", text: true, style: "long minor", value: (row) => specOf(row.view), tip: (row) => row.view.fitted_to },
  ];
  new Table("gpus").show(columns.filter(Boolean), rows);
}

function showKernels() {
  const most = Math.max(Math.floor(14 / data.gpus.length), 3);
  let groups = launchesOf.map((members) => combined(members)).sort((a, b) => b.seconds - a.seconds);
  if (groups.length > most) {
    const rest = groups.slice(most - 1);
    groups = [...groups.slice(0, most - 1), { members: rest.flatMap((group) => group.members), label: `${rest.length} others` }];
  }
  const suffix = (view) => (data.gpus.length > 1 ? ` · ${view.name}` : "");
  const rows = groups.flatMap(({ members, label }) => data.gpus.map((view) => ({ ...combined(members, view), label, suffix: suffix(view) })));
  const swatch = (part, index) => element("span", { title: data.stack[part] }, element("b", { style: `background: ${STACK_COLOURS[index]}` }), part);
  byId("legend").replaceChildren(...parts.map(swatch));
  drawStacks("by-kernel", rows, parts);
}

const launchTable = new Table("launches", {
  isChosen: (row) => row.members.includes(chosen),
  onChoose: (row) => explain(row.longest),
});

const idsTell = data.launches.some((launch) => launch.id !== data.launches[0].id);
const folderOf = (row) => data.launches[row.longest].folder;

function filteredRows() {
  const wanted = byId("filter").value.trim().toLowerCase();
  return (byId("grouping").value === "kernels" ? launchesOf : everyLaunch.map((launch) => [launch]))
    .map((members) => combined(members))
    .filter((row) => `${kernelOf(row.longest).full} ${row.label} ${folderOf(row)} ${row.bottleneck}`.toLowerCase().includes(wanted));
}

function showLaunches() {
  const [grouped, rows, [first, ...others]] = [byId("grouping").value === "kernels", filteredRows(), data.gpus];
  const own = (row) => gpu().launches[row.longest];
  const on = (title, view = gpu()) => (others.length ? `${title} on ${view.name}` : title);
  const foldersTell = rows.some((row) => folderOf(row) !== folderOf(rows[0])) && rows.some((row) => !row.label.includes(folderOf(row)));
  const speedUp = (view, index) => ({
    title: on("speed-up", view),
    value: (row) => row.times[0] / row.times[index + 1],
    show: (ratio) => `${ratio.toFixed(2)}×`,
    tip: () => `Over ${first.name}`,
    style: "lesser",
  });
  const columns = [
    grouped && { title: "launches", value: (row) => row.members.length },
    !grouped && idsTell && { title: "id", value: (row) => data.launches[row.longest].id, show: String },
    { title: "kernel", text: true, style: "long", value: (row) => row.label, tip: (row) => kernelOf(row.longest).full },
    !grouped && foldersTell && { title: "folder", text: true, style: "long minor", value: folderOf },
    ...data.gpus.map((view, index) => ({ title: on("time", view), value: (row) => row.times[index], show: time, style: view === gpu() ? "" : "lesser" })),
    ...others.map(speedUp),
    { title: on("bottleneck"), text: true, value: (row) => row.bottleneck, tip: (row) => data.meanings[row.bottleneck] },
    { title: on("share"), style: "lesser", value: (row) => row.seconds / gpu().seconds, show: (share) => percent(share, 1) },
    { title: on("cycle stack"), style: "minor", value: (row) => row.stack[parts.indexOf("base")], show: (_, row) => stackBar(row.stack) },
    !grouped && { title: on("L1 hits"), style: "minor", value: (row) => own(row).l1_hit_rate, show: (rate) => percent(rate) },
    !grouped && { title: on("L2 hits"), style: "minor", value: (row) => own(row).l2_hit_rate, show: (rate) => percent(rate) },
  ];
  launchTable.show(columns.filter(Boolean), rows, on("share"));
}

// The launches that pass the filter, on every GPU.
function download() {
  const fields = ["seconds", "cycles", "bottleneck", "l1_hit_rate", "l2_hit_rate"];
  const shown = filteredRows().flatMap((row) => row.members).sort((a, b) => a - b);
  const identity = (index) => [data.launches[index].id, kernelOf(index).csv, data.launches[index].folder_csv];
  const rows = data.gpus.flatMap((view) => shown.map((index) => [view.csv, ...identity(index), ...fields.map((field) => view.launches[index][field])]));
  const quoted = (cell) => (typeof cell === "string" ? `"${cell.replaceAll('"', '""')}"` : cell);
  const text = [["gpu", "id", "kernel", "folder", ...fields], ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
  element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "launches.csv" }).click();
}

function showMeasured({ rows }) {
  const columns = [
    { title: "launch", text: true, style: "long", value: (row) => `${row.label} ${row.settings}` },
    { title: "measured cycles", value: (row) => row.measured_cycles },
    { title: "predicted cycles", value: (row) => row.predicted_cycles },
    { title: "error", value: (row) => Math.abs(row.error), show: (_, row) => change(row.error) },
  ];
  const onChoose = (row) => {
    byId("gpu").selectedIndex = 0; // the one that was compared
    explain(row.launch);
    showAll();
  };
  new Table("errors", { onChoose }).show(columns, rows, "error");
}

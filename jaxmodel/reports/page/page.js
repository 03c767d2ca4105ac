// What is chosen, and what each control redraws.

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
let chosen = combined(data.studied).longest;

function stackBar(stack) {
  const piece = (share, part) =>
    element("span", { style: `width: ${100 * share}%; background: ${STACK_COLOURS[part]}`, title: `${parts[part]} ${percent(share)}` });
  return element("div", { className: "stack" }, ...stack.map(piece));
}

function showGpus() {
  const rows = data.gpus.map((view) => ({ ...combined(everyLaunch, view), view }));
  const columns = [
    { title: "GPU", text: true, value: (row) => [row.view.name, ...row.view.changed].join(" "), tip: (row) => row.view.description },
    { title: "time", value: (row) => row.view.seconds, show: (seconds) => element("b", {}, time(seconds)) },
    { title: "likely", text: true, value: (row) => row.view.seconds_range.map(time).join(" to "), tip: () => "Four of five measurements should fall here." },
    rows.length > 1 && { title: "speed-up", value: (row) => rows[0].seconds / row.seconds, show: (ratio) => `${ratio.toFixed(2)}×` },
    { title: "cycles", value: (row) => row.view.cycles },
    { title: "energy", value: (row) => row.view.joules, show: energy },
    { title: "power", value: (row) => row.view.watts, show: (watts, row) => `${row.view.power_is_estimate ? "about " : ""}${whole.format(watts)} W` },
    { title: "main bottleneck", text: true, value: (row) => row.bottleneck },
    ...Object.keys(gpu().headline).map((key) => ({ title: key, text: true, value: (row) => row.view.headline[key] })),
    { title: "spec", text: true, value: (row) => (row.view.fitted_to ? "fitted" : "not fitted"), tip: (row) => row.view.fitted_to },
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
  const labelOn = (label, view) => (data.gpus.length > 1 ? `${label} · ${view.name}` : label);
  const rows = groups.flatMap(({ members, label }) => data.gpus.map((view) => ({ ...combined(members, view), label: labelOn(label, view) })));
  drawStacks("by-kernel", rows, parts);
}

const launchTable = new Table("launches", {
  isChosen: (row) => row.members.includes(chosen),
  onChoose: (row) => {
    choose(row.longest);
    byId("launch").scrollIntoView();
  },
});

function showLaunches() {
  const grouped = byId("grouping").value === "kernels";
  const wanted = byId("filter").value.trim().toLowerCase();
  const own = (row) => gpu().launches[row.longest];
  const folder = (row) => data.launches[row.longest].folder;
  const rows = (grouped ? launchesOf : everyLaunch.map((launch) => [launch]))
    .map((members) => combined(members))
    .filter((row) => `${kernelOf(row.longest).full} ${folder(row)} ${row.bottleneck}`.toLowerCase().includes(wanted));
  const timeTitle = (view) => (data.gpus.length > 1 ? `time on ${view.name}` : "time");
  const foldersTell = rows.some((row) => folder(row) !== folder(rows[0])) && rows.some((row) => folder(row) !== row.label);
  const columns = [
    grouped ? { title: "launches", value: (row) => row.members.length } : { title: "id", value: (row) => data.launches[row.longest].id, show: String },
    { title: "kernel", text: true, value: (row) => row.label, tip: (row) => kernelOf(row.longest).full },
    !grouped && foldersTell && { title: "folder", text: true, value: folder },
    ...data.gpus.map((view, index) => ({ title: timeTitle(view), value: (row) => row.times[index], show: time })),
    { title: "share", value: (row) => row.seconds / gpu().seconds, show: (share) => percent(share, 1) },
    { title: "cycle stack", value: (row) => row.stack[parts.indexOf("base")], show: (_, row) => stackBar(row.stack) },
    { title: "bottleneck", text: true, value: (row) => row.bottleneck, tip: (row) => data.meanings[row.bottleneck] },
    !grouped && { title: "L1 hits", value: (row) => own(row).l1_hit_rate, show: (rate) => percent(rate) },
    !grouped && { title: "L2 hits", value: (row) => own(row).l2_hit_rate, show: (rate) => percent(rate) },
  ];
  launchTable.show(columns.filter(Boolean), rows, "share");
}

function download() {
  const fields = ["seconds", "cycles", "bottleneck", "l1_hit_rate", "l2_hit_rate"];
  const rows = data.gpus.flatMap((view) =>
    view.launches.map((launch, index) => [view.csv, data.launches[index].id, kernelOf(index).csv, ...fields.map((field) => launch[field])]),
  );
  const quoted = (cell) => (typeof cell === "string" ? `"${cell.replaceAll('"', '""')}"` : cell);
  const text = [["gpu", "id", "kernel", ...fields], ...rows].map((row) => `${row.map(quoted).join(",")}\r\n`).join("");
  element("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "launches.csv" }).click();
}

function showInstructions(rows) {
  const field = (title, name, show = number) => ({ title, value: (row) => row[name], show: (value) => show(value) });
  const columns = [
    field("PC", "pc", (pc) => `0x${pc.toString(16).padStart(4, "0")}`),
    field("source line", "line"),
    { title: "instruction", text: true, value: (row) => row.opcode },
    field("share of the critical path", "stall", (share) => percent(share, 1)),
    field("executions", "runs"),
    field("sectors a request", "sectors_per_request"),
    field("bytes used", "sector_use", percent),
    field("L1 misses", "l1_miss_rate", percent),
    field("L2 misses", "l2_miss_rate", percent),
    field("bank conflicts", "bank_conflicts"),
  ];
  new Table("instructions").show(columns.filter((column) => rows.some((row) => column.value(row) != null)), rows);
}

function showLaunch() {
  const [facts, launch, study] = [data.launches[chosen], gpu().launches[chosen], gpu().studies[studyOf.get(chosen)]];
  const [achieved, possible] = launch.occupancy.map((share) => percent(share));
  const [low, high] = [launch.cycles_low, launch.cycles_high].map((cycles) => time((launch.seconds * cycles) / launch.cycles));
  const texts = {
    "launch-name": `${kernelOf(chosen).short}, launch ${facts.id}: ${time(launch.seconds)} (likely ${low} to ${high}) on ${gpu().name}`,
    sentence: `Bottleneck: ${launch.sentence}`,
    "launch-facts": `${kernelOf(chosen).full.slice(0, 400)}, in ${facts.folder}/${facts.file}
      ${facts.grid} blocks of ${facts.block} threads · ${facts.registers} registers · ${bytes(facts.shared_bytes)} shared
      ${number(facts.warp_instructions)} warp instructions in ${number(launch.cycles)} cycles`,
    "traffic-note": `Global accesses to L1, and all that reaches L2 and DRAM. L1 hits ${percent(launch.l1_hit_rate)}, and L2 ${percent(launch.l2_hit_rate)}.`,
    "energy-note": `${energy(launch.joules)} at ${whole.format(launch.watts)} W.${gpu().power_is_estimate ? " An estimate: no watts were measured on this card." : ""}`,
    "occupancy-note": `${achieved} achieved, of ${possible} that ${launch.limiter} allows.`,
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  drawStack(launch, data.stack);
  drawResources(launch);
  drawEnergy(launch, data.energy);
  drawRoofline(launch, facts.warp_instructions, gpu());
  drawTraffic(launch);
  drawOccupancy(launch);
  for (const id of ["sensitivity", "l1-curve", "l2-curve"]) byId(id).parentElement.hidden = !study;
  byId("instructions-part").hidden = !study?.instructions.length;
  byId("not-studied").hidden = Boolean(study);
  if (!study) return;
  drawSensitivity("sensitivity", study.ranking);
  drawMissRatio("l1-curve", study.curves.l1, launch.l1_size);
  drawMissRatio("l2-curve", study.curves.l2, gpu().l2_size);
  showInstructions(study.instructions);
}

function showWhatIf() {
  const study = studyOf.get(chosen);
  byId("scope").options[1].disabled = study === undefined;
  if (study === undefined) byId("scope").value = "whole";
  const ofWhole = byId("scope").value === "whole";
  gpu().curves.forEach((_, index) => {
    const series = data.gpus.map(({ name, seconds, launches, curves }) => ({
      ...curves[index],
      name,
      seconds: ofWhole ? seconds : launches[chosen].seconds,
      ratios: ofWhole ? curves[index].whole : curves[index].launches[study],
    }));
    drawWhatIf(`curve-${index}`, series);
  });
}

function showMeasured({ rows }) {
  drawMeasured(rows);
  const columns = [
    { title: "launch", text: true, value: (row) => `${row.label} ${row.settings}` },
    { title: "measured", value: (row) => row.measured_cycles },
    { title: "predicted", value: (row) => row.predicted_cycles },
    { title: "error", value: (row) => Math.abs(row.error), show: (_, row) => change(row.error) },
  ];
  new Table("errors").show(columns, rows, "error");
}

function choose(launch) {
  chosen = launch;
  launchTable.draw();
  showLaunch();
  showWhatIf();
}

function chooseNearest() {
  const seconds = (launch) => gpu().launches[launch].seconds;
  const distance = (launch) => 1e3 * (kernelOf(launch) !== kernelOf(chosen)) + Math.abs(Math.log(seconds(launch) / seconds(chosen)));
  choose(data.studied.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
}

function showAll() {
  showKernels();
  showLaunches();
  choose(chosen);
  if (byId("whole-sensitivity")) drawSensitivity("whole-sensitivity", gpu().ranking);
}

byId("gpu").onchange = showAll;
byId("grouping").onchange = byId("filter").oninput = showLaunches;
byId("scope").onchange = showWhatIf;
byId("download").onclick = download;
byId("nearest").onclick = chooseNearest;
showGpus();
showAll();
if (data.measured) showMeasured(data.measured);

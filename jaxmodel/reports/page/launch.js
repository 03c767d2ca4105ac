// The chosen launch, and its what-if curves.

function showAdvice(study, launch) {
  const [fixes, lines] = [study?.fixes ?? [], study?.lines ?? []];
  byId("fixes-part").hidden = !fixes.length;
  byId("lines-part").hidden = !lines.length;
  byId("fixes").replaceChildren(...fixes.map((fix) => element("li", {}, fix)));
  const columns = [
    { title: "line", text: true, value: (row) => row.place },
    { title: "time", style: "lesser", value: (row) => (launch.seconds * row.cycles) / launch.cycles, show: time },
    { title: "share", value: (row) => row.cycles / launch.cycles, show: (share) => percent(share, 1) },
    lines.some((row) => row.text) && { title: "source", text: true, style: "long code", value: (row) => row.text },
  ];
  new Table("lines").show(columns.filter(Boolean), lines);
}

function showInstructions(rows) {
  const field = (title, name, show = number, style = "lesser") => ({ title, style, value: (row) => row[name], show: (value) => show(value) });
  const columns = [
    field("PC", "pc", (pc) => `0x${pc.toString(16).padStart(4, "0")}`, ""),
    field("source line", "line"),
    { title: "instruction", text: true, value: (row) => row.opcode },
    field("share of the critical path", "stall", (share) => percent(share, 1), ""),
    field("executions", "runs"),
    field("sectors a request", "sectors_per_request"),
    field("bytes used", "sector_use", percent),
    field("L1 misses", "l1_miss_rate", percent, ""),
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
    sentence: launch.sentence,
    "launch-facts": `${kernelOf(chosen).full.slice(0, 400)}, in ${facts.folder}/${facts.file}
      ${facts.grid} blocks of ${facts.block} threads · ${facts.registers} registers · ${bytes(facts.shared_bytes)} shared · bottleneck: ${launch.bottleneck}
      ${number(facts.warp_instructions)} warp instructions in ${number(launch.cycles)} cycles`,
    "traffic-note": `Global accesses to L1, and all that reaches L2 and DRAM. L1 hits ${percent(launch.l1_hit_rate)}, and L2 ${percent(launch.l2_hit_rate)}.`,
    "energy-note": `${energy(launch.joules)} at ${whole.format(launch.watts)} W.${gpu().power_is_estimate ? " An estimate: no watts were measured on this card." : ""}`,
    "occupancy-note": `${achieved} achieved, of ${possible} that ${launch.limiter} allows.`,
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  showAdvice(study, launch);
  byId("busy-stack").parentElement.hidden = !launch.busy_stack;
  for (const id of ["sensitivity", "l1-curve", "l2-curve"]) byId(id).parentElement.hidden = !study;
  drawStack("stack", launch.stack, launch.cycles, data.stack);
  if (launch.busy_stack) drawStack("busy-stack", launch.busy_stack, launch.cycles, data.stack);
  drawEnergy(launch, data.energy);
  drawResources(launch);
  drawRoofline(launch, facts.warp_instructions, gpu());
  drawTraffic(launch);
  drawOccupancy(launch);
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
  const ofWhole = byId("scope").value === "whole" || study === undefined;
  const keys = (ofWhole ? gpu() : gpu().studies[study]).curve_keys;
  const whose = ofWhole ? "the whole application" : `${kernelOf(chosen).short}, launch ${data.launches[chosen].id}`;
  byId("what-if-name").textContent = `What if: ${whose}`;
  byId("scope").parentElement.hidden = study === undefined || data.launches.length === 1;
  const seriesOf = (key) =>
    data.gpus.map(({ name, seconds, launches, curves }) => {
      const curve = curves.find((curve) => curve.key === key);
      return { ...curve, name, seconds: ofWhole ? seconds : launches[chosen].seconds, ratios: ofWhole ? curve.whole : curve.launches[study] };
    });
  document.querySelectorAll("#what-if .grid figure").forEach((figure, index) => (figure.hidden = index >= keys.length));
  keys.forEach((key, index) => {
    byId(`curve-${index}`).parentElement.querySelector("h3").textContent = key;
    byId(`curve-${index}-note`).textContent = data.meanings[key];
    drawWhatIf(`curve-${index}`, seriesOf(key));
  });
  showWhatIfValues(keys.flatMap(seriesOf));
}

// The curves as figures. A whole number's point is the nearest to its factor.
function showWhatIfValues(rows) {
  const at = (row, factor) => {
    const distances = row.factors.map((other) => Math.abs(Math.log2(other / factor)));
    return Math.min(...distances) < 0.2 ? distances.indexOf(Math.min(...distances)) : -1;
  };
  const scaled = (factor) => ({
    title: `×${factor}`,
    style: factor < 0.5 || factor > 2 ? "lesser" : "",
    value: (row) => row.ratios[at(row, factor)],
    show: (ratio) => (ratio == null ? "–" : change(ratio - 1)),
    tip: (row) => row.labels[at(row, factor)],
  });
  const columns = [
    { title: "parameter", text: true, value: (row) => row.key },
    data.gpus.length > 1 && { title: "GPU", text: true, style: "long", value: (row) => row.name },
    { title: "now", text: true, style: "lesser", value: (row) => row.labels[at(row, 1)] ?? "0" },
    ...[0.25, 0.5, 2, 4].map(scaled),
  ];
  new Table("what-if-values", { pageSize: rows.length }).show(columns.filter(Boolean), rows);
}

// What each control redraws.

function showChosen() {
  launchTable.draw();
  showLaunch();
  showWhatIf();
}

function choose(launch) {
  chosen = launch;
  writeAddress();
  showChosen();
}

function explain(launch) {
  choose(launch);
  byId("launch").scrollIntoView();
  byId("launch-name").focus({ preventScroll: true });
}

function chooseNearest() {
  const seconds = (launch) => gpu().launches[launch].seconds;
  const distance = (launch) => 1e3 * (kernelOf(launch) !== kernelOf(chosen)) + Math.abs(Math.log(seconds(launch) / seconds(chosen)));
  choose(data.studied.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
}

// Charts take their width and colours from the page when they are drawn.
function showCharts() {
  showKernels();
  showLaunch();
  showWhatIf();
  if (byId("whole-sensitivity")) drawSensitivity("whole-sensitivity", gpu().ranking);
  if (data.measured) drawMeasured(data.measured.rows);
}

function showAll() {
  document.documentElement.dataset.theme = byId("theme").value;
  showLaunches();
  showCharts();
}

function follow(id, event, show, isStep = true) {
  byId(id).addEventListener(event, () => {
    writeAddress(isStep);
    show();
  });
}

function restore() {
  readAddress();
  showAll();
}

follow("gpu", "change", showAll);
follow("theme", "change", showAll, false);
follow("grouping", "change", showLaunches);
follow("filter", "input", showLaunches, false);
follow("scope", "change", showWhatIf);
byId("download").onclick = download;
byId("nearest").onclick = chooseNearest;
for (const link of document.querySelectorAll("nav a")) {
  link.onclick = (event) => {
    event.preventDefault(); // the address holds what is chosen, and a plain link would replace that
    const section = Object.assign(byId(link.hash.slice(1)), { tabIndex: -1 });
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  };
}
addEventListener("popstate", restore);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showCharts);

showGpus();
if (data.measured) showMeasured(data.measured);
restore();

let [drawnWidth, resizing] = [byId("application").clientWidth, null];
new ResizeObserver(() => {
  clearTimeout(resizing);
  if (byId("application").clientWidth === drawnWidth) return;
  resizing = setTimeout(() => {
    drawnWidth = byId("application").clientWidth;
    showCharts();
  }, 100);
}).observe(byId("application"));

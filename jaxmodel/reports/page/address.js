// The address holds all that is chosen, so that a link, a reload and Back each show the same page.

const MENUS = ["gpu", "grouping", "scope", "theme"];

function writeAddress(isStep = true) {
  const fields = new URLSearchParams({ kernel: kernelOf(chosen).short, launch: launchesOf[data.launches[chosen].kernel].indexOf(chosen) + 1 });
  for (const id of MENUS) if (id === "gpu" || byId(id).selectedIndex > 0) fields.set(id, byId(id).value);
  if (byId("filter").value) fields.set("filter", byId("filter").value);
  if (`#${fields}` === location.hash || location.protocol === "about:") return; // a page in a frame's srcdoc has no address
  history[isStep ? "pushState" : "replaceState"](null, "", `#${fields}`);
}

// `launch` counts within the kernel. What the address lacks, or this page does not have, is as when it opens.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const id of MENUS) byId(id).selectedIndex = Math.max([...byId(id).options].findIndex((option) => option.value === fields.get(id)), 0);
  byId("filter").value = fields.get("filter") ?? "";
  const members = launchesOf[data.kernels.findIndex((kernel) => kernel.short === fields.get("kernel"))];
  chosen = members ? (members[fields.get("launch") - 1] ?? combined(members).longest) : heaviest();
}

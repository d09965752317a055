// Every host by zone and rack, coloured by use, ratio or tenancy.

import { get } from "../api.js";
import { address, choice, facts, fill, h, heading, link, note, pill, stat, stats } from "../dom.js";
import { byName, count, gib, percent, ratio, sum, whole } from "../format.js";
import { readNames } from "../names.js";
import { downloadButton } from "../table.js";

const share = (part, all) => (all ? part / all : 0);
const cpuUse = (host) => share(host.used.cores, host.vcpus);
const ramUse = (host) => share(host.used.peak_ram_mib, host.ram_mib);

// A host takes the shade of the first limit that it does not pass. Past all, it takes the next shade.
const USE = {
  limits: [0.25, 0.5, 0.75, 0.9, 1],
  keys: ["to 25%", "50%", "75%", "90%", "100%", "over"],
  format: percent,
};
const RATIO = {
  limits: [1, 2, 4, 8],
  keys: ["to 1", "2", "4", "8", "over"],
  format: ratio,
  evenIfEmpty: true,
};
const COLOURINGS = {
  cpu: { label: "CPU use", about: "Forecast peak, of the host's cores", value: cpuUse, ...USE },
  ram: { label: "RAM use", about: "Forecast peak, of the host's RAM", value: ramUse, ...USE },
  ratio: { label: "CPU ratio", about: "The ratio now", value: (host) => host.cpu_ratio, ...RATIO },
  advised: {
    label: "Advised ratio",
    about: "The CPU ratio that Berth advises",
    value: (host) => host.advised_cpu_ratio,
    ...RATIO,
  },
  tenancy: {
    label: "Tenancy",
    about: "Projects on the host",
    value: (host) => host.projects,
    limits: [1, 2, 4, 8],
    keys: ["1", "2", "to 4", "8", "more"],
    format: (n) => count(n, "project"),
  },
};

/** A host's shade, and the same in words. */
function reading({ value, limits, format, evenIfEmpty }, host) {
  if (!host.instances && !evenIfEmpty) return ["none", "empty"];
  if (value(host) == null) return ["none", "unknown"];
  return [limits.filter((limit) => value(host) > limit).length, format(value(host))];
}

/** A host that names two racks is in both. Those that name none come last. */
function group(hosts, level) {
  const groups = new Map();
  for (const host of hosts) {
    for (const name of host.domains[level]?.length ? host.domains[level] : [null]) {
      if (!groups.has(name)) groups.set(name, []);
      groups.get(name).push(host);
    }
  }
  return [...groups].sort(([a], [b]) => (a === null) - (b === null) || byName(a, b));
}

function fleetMap(hosts, levels, colouring, broken) {
  const scale = hosts.length <= 48 ? "large" : hosts.length <= 1000 ? "medium" : "small";
  const tile = (host) => {
    const [shade, text] = reading(colouring, host);
    const attributes = {
      href: `#/host?id=${host.uuid}`,
      "aria-label": `${host.name}: ${text}`,
      "data-host": host.uuid,
      "data-shade": shade,
    };
    const label = scale === "large" ? [h("span", host.name), h("b", text)] : [];
    return h("a.tile", attributes, ...label);
  };
  const title = (tag, level, name, detail) =>
    h(
      tag,
      h("bdi", name ?? (level ? `No ${level}` : "Hosts")),
      broken.has(`${level}/${name}`) && pill("violation", "bad"),
      h("small", detail),
    );
  const [zone, rack] = [levels.at(-2) && levels[0], levels.at(-1)];
  const drawRack = ([name, members]) => {
    const tiles = members.map(tile);
    members.forEach((host, n) => broken.has(`host/${host.name}`) && tiles[n].classList.add("broken"));
    return h("div.rack", title("h3", rack, name, whole(members.length)), h("div.tiles", tiles));
  };
  const drawZone = ([name, members]) =>
    h(
      `section.zone.${scale}`,
      zone && title("h2", zone, name, count(members.length, "host")),
      h("div.racks", group(members, rack).map(drawRack)),
    );
  return hosts.length ? group(hosts, zone).map(drawZone) : note("No hosts to show.");
}

/** One tip serves every tile. */
function withTip(map, names) {
  const tip = h("div.tip", { hidden: "" });
  const show = ({ target }) => {
    const tile = target.closest(".tile");
    tip.hidden = !tile;
    if (!tile) return;
    const [host, box] = [names.hostsById.get(tile.dataset.host), tile.getBoundingClientRect()];
    fill(
      tip,
      h("strong", host.name),
      facts([
        ["VMs", `${whole(host.instances)}, of ${count(host.projects, "project")}`],
        ["CPU", `${percent(cpuUse(host))} of ${count(host.vcpus, "core")}`],
        ["RAM", `${percent(ramUse(host))} of ${gib(host.ram_mib)}`],
        ["CPU ratio", `${ratio(host.cpu_ratio)}, advised ${ratio(host.advised_cpu_ratio)}`],
      ]),
    );
    const below = box.bottom + 8 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.min(box.left, innerWidth - tip.offsetWidth - 24)}px`;
    tip.style.top = `${below ? box.bottom + 8 : box.top - 8 - tip.offsetHeight}px`;
  };
  const hide = () => (tip.hidden = true);
  return [h("div", { pointerover: show, focusin: show, pointerleave: hide, focusout: hide }, map), tip];
}

function totals(hosts, status) {
  const total = (value) => sum(hosts, value);
  const [cores, ram] = [total((host) => host.vcpus), total((host) => host.ram_mib)];
  const [vcpus, peak] = [total((host) => host.used.vcpus), total((host) => host.used.cores)];
  const tone = status.violations ? "bad" : "plain";
  return stats(
    stat("Hosts in use", whole(status.hosts_in_use), `of ${whole(status.hosts)}`),
    stat("VMs", whole(status.instances), `${count(status.holds, "hold")} open`),
    stat("vCPUs sold per core", ratio(share(vcpus, cores)), `${whole(vcpus)} on ${count(cores, "core")}`),
    stat("Forecast CPU peak", percent(share(peak, cores)), count(peak, "core")),
    stat(
      "RAM sold",
      percent(
        share(
          total((host) => host.used.ram_mib),
          ram,
        ),
      ),
      `of ${gib(ram)}`,
    ),
    stat("Violations", whole(status.violations), `under ${count(status.rules, "rule")}`, tone),
  );
}

const csvColumns = (levels) =>
  [
    ["Host", (host) => host.name],
    ["UUID", (host) => host.uuid],
    ...levels.map((level) => [level, (host) => host.domains[level]?.join(", ")]),
    ["VMs", (host) => host.instances],
    ["Projects", (host) => host.projects],
    ["Cores", (host) => host.vcpus],
    ["vCPUs sold", (host) => host.used.vcpus],
    ["Peak cores", (host) => host.used.cores],
    ["RAM MiB", (host) => host.ram_mib],
    ["RAM MiB sold", (host) => host.used.ram_mib],
    ["CPU ratio", (host) => host.cpu_ratio],
    ["RAM ratio", (host) => host.ram_ratio],
  ].map(([title, value]) => ({ title, value }));

export default async function fleet({ project, colour, find = "" }, status) {
  const [names, policy, { violations }, ofProject] = await Promise.all([
    readNames(),
    get(["v1", "policy"]),
    get(["v1", "violations"]),
    project && get(["v1", "hosts"], { project }),
  ]);
  for (const host of ofProject?.hosts ?? []) names.hostsById.set(host.uuid, host);
  const hosts = (ofProject || names).hosts.toSorted((a, b) => byName(a.name, b.name));
  const levels = policy.hierarchy.slice(0, policy.hierarchy.indexOf("host"));
  // A violation names the host for levels below it, and where the host has no rack or zone.
  const broken = new Set(violations.flatMap(({ level, domain }) => [`${level}/${domain}`, `host/${domain}`]));
  if (!Object.hasOwn(COLOURINGS, colour)) colour = "cpu";

  const [map, legend, download] = [h("div"), h("div.legend"), h("span")];
  const draw = () => {
    const [colouring, wanted] = [COLOURINGS[colour], find.trim().toLowerCase()];
    const labels = (host) => [host.name, host.uuid, ...Object.values(host.domains).flat()];
    const matches = (host) => labels(host).some((label) => label.toLowerCase().includes(wanted));
    const shown = wanted ? hosts.filter(matches) : hosts;
    const key = (shade, text) => h("span", h("i.swatch", { "data-shade": shade }), text);
    fill(map, fleetMap(shown, levels, colouring, broken));
    fill(download, downloadButton("hosts", csvColumns(levels), shown));
    fill(
      legend,
      h("span", `${colouring.about}:`),
      key("none", colouring.evenIfEmpty ? "unknown" : "empty"),
      colouring.keys.map((text, shade) => key(shade, text)),
      broken.size > 0 && h("span", h("i.swatch.broken"), "breaks a rule"),
    );
  };
  const change = (view) => {
    ({ colour, find } = { colour, find, ...view });
    history.replaceState(null, "", address("fleet", { project, colour, find }));
    draw();
  };
  draw();

  const options = Object.entries(COLOURINGS).map(([key, { label }]) => [key, label]);
  const placeholder = "Filter by host, rack or zone";
  const input = ({ target }) => change({ find: target.value });
  return [
    heading("Fleet", project && [pill(["Hosts of ", names.project(project)]), link("fleet", {}, "Show all")]),
    totals(names.hosts, status),
    h(
      "section.card",
      h(
        "div.toolbar",
        choice(Object.fromEntries(options), colour, (colour) => change({ colour })),
        h("input", { type: "search", placeholder, "aria-label": placeholder, value: find, input }),
        download,
      ),
      legend,
      withTip(map, names),
    ),
  ];
}

// One host: its usage, forecast, quiet periods and ratios over time, and its VMs.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { card, choice, commas, facts, go, h, heading, link, note, pill, stat, stats } from "../dom.js";
import { count, decimal, gib, ratio, time, whole, words } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const SPANS = { 6: "6 hours", 24: "Day", 72: "3 days", 168: "Week" };
const RESOURCES = {
  cpu: { title: "CPU", unit: "cores", per: 1, used: "cpu_cores", physical: "vcpus", peak: "cores" },
  ram: {
    title: "RAM",
    unit: "GiB",
    per: 1024,
    used: "ram_used_mib",
    physical: "ram_mib",
    peak: "peak_ram_mib",
  },
};
const TONES = { measured: "good", stale: "warn", retreating: "bad" };
const LIMITS = {
  min: "the policy's minimum",
  max: "the policy's maximum",
  missing_data: "a lack of fresh samples",
  retreat: "an overload signal",
  allocated: "what is already allocated",
  recovery: "the forecast from before an evacuation",
  emergency: "an emergency",
};

function amount(resource, value) {
  const { per, unit } = RESOURCES[resource];
  return `${decimal(value / per)} ${unit}`;
}

function usageChart(host, resource, samples, span) {
  const { unit, per, used, physical, peak } = RESOURCES[resource];
  const level = (name, kind, value) => ({ name, kind, points: [[span.from, value / per]] });
  return chart({
    ...span,
    label: `Use, in ${unit}`,
    unit,
    samples: samples.filter((each) => each[used] != null).map((each) => [each.at, each[used] / per]),
    lines: [
      level("Physical", "limit", host[physical]),
      level("Forecast peak now", "forecast", host.used[peak]),
    ],
    quiet: host.ratios?.quiet_periods[resource] ?? [],
  });
}

function ratioChart({ changes: all, plan }, resource, span) {
  const advice = plan[resource];
  const changes = all.filter((change) => change.resource === resource).reverse();
  const written = changes.filter(({ cause }) => cause !== "advised");
  // Old changes are dropped, so the ratio before the first is known only if none can have been.
  const first = written[0] ?? { from: advice.current };
  const start = first.from === advice.original || !written.length ? span.from : first.at;
  const inForce = [[start, first.from], ...written.map(({ at, to }) => [at, to]), [plan.at, advice.current]];
  const advised = [...changes.map(({ at, inputs }) => [at, inputs.advised]), [plan.at, advice.advised]];
  const inSpan = (points) =>
    points.slice(
      Math.max(
        0,
        points.findLastIndex(([at]) => at <= span.from),
      ),
    );
  return chart({
    ...span,
    label: "Allocation ratio",
    lines: [
      { name: "Original", kind: "limit", points: [[span.from, advice.original]] },
      { name: "Advised", kind: "forecast", points: inSpan(advised) },
      { name: "In force", kind: "used", points: inSpan(inForce) },
    ],
  });
}

function reasons(advice, resource) {
  const { basis, distress, overwritten, settings, limited_by: limit } = advice;
  const of = (value) => amount(resource, value);
  return facts([
    ["Advised", `${ratio(advice.advised)}${limit ? `, set by ${LIMITS[limit]}` : ""}`],
    ["Bounds", `${ratio(settings.min)} to ${ratio(settings.max)}, in ${settings.mode} mode`],
    ["Dynamic pool's peak", of(advice.forecast.peak)],
    advice.status === "measured" && [
      "Based on",
      `${of(basis.expected)} expected, plus a margin of ${decimal(basis.margin)} × ${of(basis.spread)}`,
    ],
    ["Latest sample", advice.latest_sample ? time(advice.latest_sample) : "None"],
    distress && [
      "Overload",
      `${words(distress.signal)} of ${decimal(distress.value)} at ${time(distress.at)}`,
    ],
    overwritten && [
      "Overwritten",
      `Berth wrote ${overwritten.written} and found ${overwritten.found}. ` +
        `Remove ${overwritten.remove_option} from the host's nova.conf.`,
    ],
  ]);
}

function resourceCard(host, resource, samples, span) {
  const advice = host.ratios?.plan[resource];
  const state = advice && [
    pill(words(advice.status), TONES[advice.status]),
    advice.status === "measured" && pill(advice.quiet ? "quiet" : "not quiet"),
  ];
  return card(
    [RESOURCES[resource].title, state],
    usageChart(host, resource, samples, span),
    advice
      ? [ratioChart(host.ratios, resource, span), reasons(advice, resource)]
      : note("Berth has not yet planned this host's ratios."),
  );
}

function poolName({ levels, dynamic }) {
  return [...(dynamic ? ["dynamic"] : []), ...levels.map((level) => `${level}:1`)].join(" + ");
}

/** Expands a list such as `0-3,8`. */
const cpusOf = (list) =>
  list
    .split(",")
    .filter(Boolean)
    .flatMap((run) => {
      const [first, last = first] = run.split("-").map(Number);
      return Array.from({ length: last - first + 1 }, (_, n) => first + n);
    });

const poolColour = ({ dynamic }, n) =>
  dynamic ? `hsl(210 15% ${72 - 12 * (n % 3)}%)` : `hsl(${(185 + 137 * n) % 360} 60% ${42 + 12 * (n % 2)}%)`;

/** A row for each socket, a column for each core, and a square for each of its threads. */
function cpuMap(machine, pools) {
  const owners = new Map(pools.flatMap((pool) => cpusOf(pool.cpus).map((cpu) => [cpu, pool])));
  const thread = (cpu) => {
    const pool = owners.get(cpu);
    const title = `CPU ${cpu}: ${pool ? poolName(pool) : "in no pool"}`;
    return h("i.cpu", { title, style: { background: pool?.colour } });
  };
  const cores = machine.cores.map(cpusOf);
  return machine.sockets.map(cpusOf).map((socket, n) => {
    const own = cores.filter(([cpu]) => socket.includes(cpu));
    return h("div.socket", h("small", `Socket ${n}`), h("div", own.map((core) => h("span", core.map(thread)))));
  });
}

const SOLD_COLUMNS = [
  { title: "CPU level", value: (pool) => pool.cpu_level, format: (level) => `${level}:1` },
  { title: "vCPUs", value: (pool) => pool.vcpus, format: whole },
];

const poolColumns = (names) => [
  {
    title: "Pool",
    value: poolName,
    show: (pool) => [h("i.cpu", { style: { background: pool.colour } }), ` ${poolName(pool)}`],
  },
  {
    title: "For",
    value: ({ enclave }) => (enclave ? [names.owner(enclave.owner), ...enclave.units].join(", ") : "anybody"),
  },
  { title: "vCPUs", value: (pool) => pool.vcpus, format: whole },
  { title: "CPUs", value: (pool) => cpusOf(pool.cpus).length, format: whole },
  { title: "Which", value: (pool) => pool.cpus },
];

function poolsCard({ agent, pools: sold }, names) {
  if (!agent) {
    const unpinned = note("This host has no agent, so its vCPUs all share all its cores.");
    return sold.length > 0 && card("CPU pools", unpinned, table(SOLD_COLUMNS, sold, {}));
  }
  const { pins, isolates, problems, machine, layout } = agent.report;
  const pools = layout.pools.map((pool, n) => ({ ...pool, colour: poolColour(pool, n) }));
  const state = agent.alive
    ? [pins ? pill("pinning", "good") : pill("observing"), isolates && pill("isolating", "good")]
    : pill("agent silent", "bad");
  return card(
    ["CPU pools", state],
    problems.map((problem) => h("p.problem", problem)),
    note(`${pins ? "As reported" : "As the agent would pin them,"} at ${time(agent.received_at)}.`),
    cpuMap(machine, pools),
    table(poolColumns(names), pools, { empty: "Nova shares none of this host's CPUs." }),
  );
}

const levels = (vm) => vm.cpu_template ?? (vm.cpu_level == null ? "–" : decimal(vm.cpu_level));

const vmColumns = (names) => [
  {
    title: "Instance",
    value: (vm) => vm.uuid,
    show: (vm) => link("decisions", { find: vm.uuid }, h("code", vm.uuid)),
  },
  { title: "Project", value: (vm) => names.project(vm.project), show: (vm) => names.projectLink(vm.project) },
  { title: "vCPUs", value: (vm) => vm.vcpus, format: whole },
  { title: "CPU level", value: (vm) => vm.cpu_level, format: decimal, show: levels },
  { title: "RAM GiB", value: (vm) => vm.ram_mib / 1024, format: decimal },
];

const CHANGE_COLUMNS = [
  { title: "When", value: (change) => time(change.at) },
  { title: "Resource", value: (change) => RESOURCES[change.resource].title },
  { title: "Cause", value: (change) => change.cause },
  { title: "From", value: (change) => change.from, format: ratio },
  { title: "To", value: (change) => change.to, format: ratio },
  {
    title: "Dynamic pool's peak",
    value: ({ inputs }) => inputs.forecast.peak,
    show: ({ resource, inputs }) => amount(resource, inputs.forecast.peak),
    format: decimal,
  },
  { title: "Policy version", value: (change) => change.policy_version, format: whole },
];

export default async function hostPage({ id, hours }) {
  if (!Object.hasOwn(SPANS, hours)) hours = "72";
  const to = Math.ceil(Date.now() / 1000);
  const span = { from: to - hours * 3600, to };
  const [host, { samples }, names] = await Promise.all([
    get(["v1", "hosts", id]),
    get(["v1", "hosts", id, "samples"], { since: span.from }),
    readNames(),
  ]);
  const places = Object.entries(host.domains).flatMap(([level, all]) =>
    all.map((name) => pill([`${level} `, link("fleet", { find: name }, name)])),
  );
  const ratioStat = (resource) => {
    const standing = host.ratios?.[resource];
    const detail = standing && `original ${ratio(standing.original)}, advised ${ratio(standing.advised)}`;
    return stat(
      `${RESOURCES[resource].title} ratio`,
      ratio(host[`${resource}_ratio`] ?? standing?.current),
      detail,
    );
  };
  const holds = host.held_by.map((id) => link("decision", { id }, h("code", id)));
  return [
    heading(
      host.name,
      places,
      host.aggregates.map((name) => pill(`aggregate ${name}`)),
      choice(SPANS, hours, (hours) => go("host", { id, hours })),
    ),
    host.ratios?.error && h("p.problem", `The last write to Placement failed: ${host.ratios.error}`),
    stats(
      stat("VMs", whole(host.instances), `of ${count(host.projects, "project")}`),
      stat(
        "vCPUs sold",
        whole(host.used.vcpus),
        `on ${whole(host.vcpus)} cores, ${host.used.pool_cores} in level pools`,
      ),
      stat("RAM sold", gib(host.used.ram_mib), `of ${gib(host.ram_mib)}`),
      Object.keys(RESOURCES).map(ratioStat),
    ),
    h(
      "div.columns",
      Object.keys(RESOURCES).map((resource) => resourceCard(host, resource, samples, span)),
    ),
    poolsCard(host, names),
    card(
      "VMs",
      holds.length > 0 && note("Also held for ", commas(holds)),
      table(vmColumns(names), host.residents, { csv: "vms", empty: "This host is empty." }),
    ),
    card("Changes of ratio", table(CHANGE_COLUMNS, host.ratios?.changes ?? [], { empty: "None so far." })),
  ];
}

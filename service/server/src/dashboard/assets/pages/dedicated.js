// The hosts that rules lock, the open pool, and one customer's statement.

import { get, question } from "../api.js";
import { ask, card, choice, facts, fill, go, h, heading, link, note, pill, stat, stats } from "../dom.js";
import { count, decimal, gib, sum, time, whole, words } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const SPAN = [
  { title: "From", value: (row) => time(row.from) },
  { title: "To", value: (row) => time(row.to) },
  { title: "Hours", value: (row) => row.hours, format: decimal },
];
const rule = (row) => `${row.kind} at ${row.level} level`;

async function statementPage({ month = new Date().toISOString().slice(0, 7), ...customer }, names) {
  const from = new Date(`${month}-01T00:00:00Z`);
  if (Number.isNaN(from.getTime())) throw new Error("Give a month like 2027-01");
  const to = new Date(Date.UTC(from.getUTCFullYear(), from.getUTCMonth() + 1));
  const found = await get(["v1", "dedicated", "statement"], {
    ...customer,
    from: from.toISOString(),
    to: to.toISOString(),
  });
  const violations = found.sharing.filter((row) => row.what === "violation").length;
  const host = { title: "Host", value: (row) => row.host };
  const what = {
    title: "What",
    value: (row) => words(row.what),
    show: (row) => pill(words(row.what), row.what === "violation" ? "bad" : "plain"),
  };
  const hours = [
    host,
    { title: "Hours", value: (row) => row.hours, format: decimal },
    { title: "Dedicated hours", value: (row) => row.dedicated_hours, format: decimal },
  ];
  const ruleColumn = { title: "Rule", value: rule };
  const why = { title: "Why", value: (row) => row.why };
  return [
    heading(
      `Statement for ${names.owner(found.customer)}`,
      ask({ type: "month", placeholder: "Month", value: month }, "Show", (month) =>
        go("dedicated", { ...customer, month }),
      ),
    ),
    stats(
      stat("Host-hours", decimal(found.host_hours), `until ${time(found.to)}`),
      stat("Dedicated", decimal(found.dedicated_host_hours), "with its rules unbroken"),
      stat("Violations", whole(violations), "by host and rule", violations ? "bad" : "plain"),
      stat("Gaps", whole(found.gaps.length), "not watching, or not enforcing"),
    ),
    card("Hosts", table(hours, found.hosts, { csv: "host-hours", empty: "It had no VM." })),
    card(
      "Violations and service VMs",
      table([what, host, ruleColumn, ...SPAN], found.sharing, { csv: "sharing", empty: "None was seen." }),
    ),
    card("Gaps", table([what, why, ...SPAN], found.gaps, { csv: "gaps", empty: "There were none." })),
    card("Rules", table([ruleColumn, ...SPAN], found.rules, { empty: "It had none." })),
  ];
}

function openPool({ aggregate, hosts, unprotected_projects: projects, schedulers, pending }, names) {
  if (!aggregate && !schedulers.length) return note("There is none. The policy's open_pool names one.");
  const state = (row) => (row.up_to_date ? "up to date" : "behind");
  const columns = [
    { title: "Scheduler", value: (row) => row.name },
    { title: "Id", value: (row) => row.id, show: (row) => h("code", row.id) },
    { title: "Grant", value: state, show: (row) => pill(state(row), row.up_to_date ? "plain" : "bad") },
    { title: "Last call", value: (row) => row.last_call && time(row.last_call) },
  ];
  return [
    pending.map(({ owner, schedulers }) =>
      h("p.problem", `The rules of ${names.owner(owner)} are pending, until ${schedulers.join(", ")} knows them.`),
    ),
    facts([
      ["Aggregate", aggregate ?? "None"],
      ["In an outage", `${count(projects, "project")} could boot on ${count(sum(hosts, (it) => it.usable), "host")}`],
    ]),
    table(columns, schedulers, { empty: "No scheduler has a grant." }),
  ];
}

/** What one more `alone` rule would cost a project. */
function preview(hierarchy, names) {
  const answer = h("div", { role: "status" });
  let level = "host";
  const tryOut = async (name) => {
    const named = [...names.projects].filter(([, each]) => each === name);
    const project = named.length === 1 ? named[0][0] : name;
    try {
      const { rules } = await get(["v1", "projects", project, "isolation"]);
      const body = { owner: { project }, rules: [...rules, { kind: "alone", level }] };
      const found = await question(["v1", "isolation", "preview"], body);
      const locks = found.locks_after.at(-1);
      const left = found.violations_after;
      fill(
        answer,
        stats(
          stat("Locked hosts", whole(locks.hosts.length), `with ${whole(locks.idle_cores)} idle cores`),
          stat("Hosts in use", whole(found.hosts_in_use_after), `now ${whole(found.hosts_in_use)}`),
          stat("Moves", whole(found.moves.length), `${count(found.blocked.length, "VM")} blocked`),
          stat("Violations left", whole(left), `of ${whole(found.violations)}`, left ? "bad" : "plain"),
        ),
      );
    } catch (error) {
      fill(answer, note(error.message));
    }
  };
  const levels = Object.fromEntries(hierarchy.map((each) => [each, each]));
  const form = ask({ placeholder: "Project name or id" }, "Preview", tryOut);
  return [h("div.actions", choice(levels, level, (chosen) => (level = chosen)), form), answer];
}

export default async function dedicatedPage(query) {
  const names = await readNames();
  if (query.project || query.domain || query.group) return statementPage(query, names);
  const [{ customers }, pool, { hierarchy }] = await Promise.all(
    ["dedicated", "open-pool", "policy"].map((name) => get(["v1", name])),
  );
  const locks = customers.flatMap(({ owner, locks }) => locks.map((lock) => ({ owner, ...lock })));
  const columns = [
    {
      title: "Owner",
      value: (row) => names.owner(row.owner),
      show: (row) => link("dedicated", row.owner, names.owner(row.owner)),
    },
    { title: "Rule", value: rule },
    { title: "Locked hosts", value: (row) => row.hosts.length, format: whole },
    { title: "Cap", value: (row) => row.max_hosts, format: whole },
    { title: "In use", value: (row) => row.hosts_in_use, format: whole },
    { title: "Idle cores", value: (row) => row.idle_cores, format: whole },
    { title: "Idle RAM", value: (row) => row.idle_ram_mib, format: gib },
  ];
  return [
    heading("Dedicated hosts"),
    card(
      "Locked hosts",
      table(columns, locks, { csv: "locked-hosts", empty: "No rule locks a host." }),
      locks.length > 0 && note("An owner's link leads to its monthly statement."),
    ),
    card("What would an “alone” rule cost?", preview(hierarchy, names)),
    card("Open pool", openPool(pool, names)),
  ];
}

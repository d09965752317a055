// What a plan and a rehearsed failure have in common: moves, blocked VMs and the gain.

import { card, commas, h, link, pill, stat, stats } from "./dom.js";
import { whole, words } from "./format.js";
import { table } from "./table.js";

const MOST_HOSTS = 12;
const TONES = { done: "good", kept: "good", running: "warn", scattered: "warn", failed: "bad", lost: "bad" };
const TALLY = {
  violations: "Violations",
  overloaded_hosts: "Overloaded hosts",
  hosts_in_use: "Hosts in use",
  spare_hosts: "Spare hosts",
  reserves_lost: "Reserves lost",
};

export const statePill = (state) => pill(state, TONES[state]);

export const someHosts = (ids, names) => [
  commas(ids.slice(0, MOST_HOSTS).map(names.hostLink)),
  ids.length > MOST_HOSTS && ` and ${whole(ids.length - MOST_HOSTS)} more`,
];

const vm = {
  title: "VM",
  value: (row) => row.instance,
  show: ({ instance: find }) => link("decisions", { find }, h("code", find)),
};
const host = (title, key, names) => ({
  title,
  value: (row) => names.host(row[key]),
  show: (row) => names.hostLink(row[key]),
});

function change([key, label], { before, after }) {
  const better = key === "spare_hosts" ? after[key] - before[key] : before[key] - after[key];
  return stat(label, whole(after[key]), `from ${whole(before[key])}`, better > 0 ? "good" : "plain");
}

/** `more` is further columns of the moves. */
export function outcome({ moves, blocked, gain }, names, more = []) {
  const why = [vm, host("On", "host", names), { title: "Why", value: (row) => row.message }];
  const where = [vm, host("From", "from", names), host("To", "to", names)];
  const purpose = { title: "Purpose", value: (row) => words(row.purpose) };
  return [
    stats(Object.entries(TALLY).map((entry) => change(entry, gain))),
    blocked.length > 0 && card("VMs that cannot move", table(why, blocked, { csv: "blocked" })),
    card("Moves", table([...where, purpose, ...more], moves, { csv: "moves", empty: "No VM moves." })),
  ];
}

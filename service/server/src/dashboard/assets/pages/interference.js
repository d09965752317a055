// The hosts where VMs slow each other down, and the profiles that predictions use.

import { get } from "../api.js";
import { card, commas, h, heading, note, pill, stat, stats } from "../dom.js";
import { decimal, percent, whole, words } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const INDICES = ["cpu", "faults", "hierarchy", "misses"];
const TITLES = ["CPU", "Page faults", "Memory use", "Cache misses"];

const indexColumns = (value) =>
  TITLES.map((title, k) => ({ title, value: (row) => value(row, k), format: decimal }));

export default async function interferencePage() {
  const [{ hosts, predict, tolerance }, { profiles }, names] = await Promise.all([
    get(["v1", "interference", "hosts"]),
    get(["v1", "interference", "profiles"]),
    readNames(),
  ]);
  const [contended, counted] = [(host) => host.cost > 0, (host) => host.pressure].map(
    (test) => hosts.filter(test).length,
  );
  const hostColumns = [
    { title: "Host", value: (host) => host.name, show: (host) => names.hostLink(host.uuid) },
    { title: "Judged by", value: (host) => words(host.source), show: (host) => pill(words(host.source)) },
    { title: "Measured slowdown", value: (host) => host.contention?.slowdown, format: percent },
    { title: "Sign", value: (host) => host.contention && words(host.contention.signal) },
    ...(counted ? indexColumns((host, k) => host.pressure?.indices[k]) : []),
  ];
  const attached = ({ attached_to: { images, flavors, projects } }) => [
    ...images.map((id) => `image ${id}`),
    ...flavors.map((name) => `flavor ${name}`),
    ...projects.map((id) => `project ${names.project(id)}`),
  ];
  const profileColumns = [
    { title: "Profile", value: (row) => row.name },
    ...indexColumns((row, k) => row.mean[INDICES[k]]),
    { title: "Model", value: (row) => (row.own_model ? "its own" : "single") },
    { title: "Attached to", value: (row) => attached(row).join(", "), show: (row) => commas(attached(row)) },
  ];
  hosts.sort((a, b) => b.cost - a.cost);
  return [
    heading("Interference"),
    stats(
      stat("Contended hosts", whole(contended), `slowed by over ${percent(tolerance)}`, contended ? "bad" : "plain"),
      stat("Prediction", predict ? "On" : "Off", predict ? "on hosts with counters" : "contention alone counts"),
      stat("Hosts with counters", predict ? whole(counted) : "–", "the others go by measured contention"),
    ),
    card("Hosts", table(hostColumns, hosts, { csv: "contention", empty: "No host is known to be contended." })),
    card(
      "Profiles",
      table(profileColumns, profiles, { csv: "profiles", empty: "There are none." }),
      note("Each index is a mean from 0 to 1. Add a profile with ", h("code", "berth interference set"), "."),
    ),
  ];
}

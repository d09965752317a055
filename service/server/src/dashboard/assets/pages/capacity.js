// What Berth's ratios offer, against the ratios that it found. A ratio that it lowered counts as a loss.

import { get } from "../api.js";
import { bar, card, h, heading, note, stat, stats } from "../dom.js";
import { count, decimal, percent, ratio, signed, sum, whole, words } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const CPU = { key: "cpu", unit: "vCPUs", physical: (host) => host.vcpus, sold: (host) => host.used.vcpus };
const RAM = {
  key: "ram",
  unit: "GiB",
  physical: (host) => host.ram_mib / 1024,
  sold: (host) => host.used.ram_mib / 1024,
};

/** `which` is `original`, `current` or `advised`. */
const offer = (host, resource, which) => resource.physical(host) * host[resource.key][which];
const gain = (host, resource, which) => offer(host, resource, which) - offer(host, resource, "original");

function comparison(hosts, resource) {
  const offered = (which) => sum(hosts, (host) => offer(host, resource, which));
  const rows = [
    ["Physical", sum(hosts, resource.physical), "faint"],
    ["Sold", sum(hosts, resource.sold), "faint"],
    ["At original ratios", offered("original"), "faint"],
    ["At today's ratios", offered("current"), "plus"],
    ["At advised ratios", offered("advised"), "minus"],
  ];
  const largest = Math.max(...rows.map(([, value]) => value));
  return rows.map(([label, value, tone]) =>
    h("div.term.wide", h("span", label), bar(value / largest, tone), h("b", whole(value))),
  );
}

function gained(label, hosts, resource, which) {
  const total = sum(hosts, (host) => gain(host, resource, which));
  const before = sum(hosts, (host) => offer(host, resource, "original"));
  const share = before ? Math.abs(total) / before : 0;
  const detail = `${percent(share)} ${total < 0 ? "less" : "more"}, or ${decimal(share * hosts.length)} average hosts`;
  return stat(label, `${signed(total)} ${resource.unit}`, detail, total >= 0.5 ? "good" : "plain");
}

/** Boots cannot have what the hosts on standby have left to offer. */
function netOfReserve(hosts, standby) {
  const kept = (host) => (standby.has(host.uuid) ? Math.max(0, offer(host, CPU, "current") - CPU.sold(host)) : 0);
  const net = sum(hosts, (host) => gain(host, CPU, "current") - kept(host));
  return stat("CPU net of the reserve", `${signed(net)} vCPUs`, `${count(standby.size, "host")} on standby`);
}

const columns = (names) => [
  { title: "Host", value: (host) => host.name, show: (host) => names.hostLink(host.uuid) },
  { title: "Mode", value: (host) => host.cpu.mode },
  { title: "CPU status", value: ({ cpu }) => (cpu.overwritten ? "overwritten" : words(cpu.status)) },
  ...[CPU, RAM].flatMap((resource) => [
    ...["original", "current", "advised"].map((which) => ({
      title: `${resource.key.toUpperCase()} ${which}`,
      value: (host) => host[resource.key][which],
      format: ratio,
    })),
    { title: `${resource.unit} gained`, value: (host) => gain(host, resource, "current"), format: signed },
  ]),
];

export default async function capacity() {
  const read = (name) => get(["v1", name]);
  const [ratios, { reserves }, names] = await Promise.all([read("ratios"), read("reserve"), readNames()]);
  const standby = new Set(reserves.flatMap((reserve) => reserve.standby));
  const known = ratios.hosts.filter(({ uuid }) => names.hostsById.has(uuid));
  const hosts = known.map((standings) => ({ ...names.hostsById.get(standings.uuid), ...standings }));
  hosts.sort((a, b) => gain(b, CPU, "current") - gain(a, CPU, "current"));
  const applying = sum(hosts, (host) => host.cpu.mode === "apply");
  const beyond = sum(hosts, (host) => Math.max(0, host.used.vcpus - offer(host, CPU, "original")));
  return [
    heading("Capacity gained"),
    stats(
      gained("CPU gained", hosts, CPU, "current"),
      gained("CPU at advised ratios", hosts, CPU, "advised"),
      gained("RAM gained", hosts, RAM, "current"),
      standby.size > 0 && netOfReserve(hosts, standby),
      stat(
        "Sold past original ratios",
        count(beyond, "vCPU"),
        `Berth sets ratios on ${count(applying, "host")}`,
      ),
    ),
    note(
      `Against the ratios that Berth found, on the ${count(hosts.length, "host")} that it has planned. ` +
        "A ratio is a ceiling: a host may run out of RAM, or reach its forecast, before it sells every vCPU.",
    ),
    h("div.columns", card("vCPUs", comparison(hosts, CPU)), card("RAM, in GiB", comparison(hosts, RAM))),
    card("Ratios by host", table(columns(names), hosts, { csv: "ratios", empty: "No host is planned yet." })),
  ];
}

// The failure reserves, and what the loss of a host or a rack would come to.

import { get, question } from "../api.js";
import { ask, card, go, heading, note, pill, stat, stats } from "../dom.js";
import { count, whole } from "../format.js";
import { readNames } from "../names.js";
import { outcome, someHosts, statePill } from "../outcome.js";
import { table } from "../table.js";

const loss = ({ hosts, one }) => (one ? `one ${one}` : count(hosts, "host"));
const scope = ({ zone, aggregate }) =>
  [zone && `zone ${zone}`, aggregate && `aggregate ${aggregate}`].filter(Boolean).join(", ") || "no zone";

const columns = (names) => [
  { title: "Survives", value: (row) => loss(row.reserve) },
  { title: "In", value: (row) => scope(row.reserve) },
  { title: "State", value: (row) => row.state, show: (row) => [statePill(row.state), " ", row.why] },
  { title: "Hosts", value: (row) => row.hosts, format: whole },
  ...Object.entries({ standby: "On standby", worst_loss: "Worst loss" }).map(([key, title]) => ({
    title,
    value: (row) => row[key].map(names.host).join(" "),
    show: (row) => someHosts(row[key], names),
  })),
];

/** The levels at which the host bears this name, bare or as `level:name`. */
function levels(host, target) {
  const named = Object.entries({ ...host.domains, host: [host.name] });
  const bears = ([level, all]) => all.some((name) => [name, `${level}:${name}`].includes(target));
  return named.filter(bears).map(([level]) => level);
}

async function rehearse(target, names) {
  const lost = names.hosts.filter((host) => levels(host, target).length > 0);
  const meant = [...new Set(lost.flatMap((host) => levels(host, target)))];
  if (!lost.length) return note(`No host, rack or zone is named ${target}.`);
  if (meant.length > 1) return note(`Give one of: ${meant.map((level) => `${level}:${target}`).join(", ")}.`);
  const answer = await question(["v1", "reserve", "what-if"], { lose: lost.map((host) => host.uuid) });
  const [placed, all] = [answer.moves.length, answer.moves.length + answer.blocked.length];
  const verdict = answer.survives ? pill("survives", "good") : pill("does not survive", "bad");
  return [
    note(verdict, ` Without ${count(lost.length, "host")}, ${whole(placed)} of ${count(all, "VM")} have a place.`),
    outcome(answer, names),
  ];
}

export default async function reserve({ lose }) {
  const [found, names] = await Promise.all([get(["v1", "reserve"]), readNames()]);
  const stranded = found.stranded_instances;
  const field = { placeholder: "Lose a host or a rack", value: lose };
  return [
    heading(
      "Reserve",
      ask(field, "Try it", (target) => go("reserve", { lose: target })),
    ),
    lose
      ? await rehearse(lose, names)
      : stats(
          stat("Hosts in use", whole(found.hosts_in_use), `${whole(found.hosts_in_service)} are in service`),
          stat("On standby", whole(found.standby_hosts), "closed to boots"),
          stat("Spare hosts", whole(found.spare_hosts), "empty, net of the reserves"),
          stat("Stranded VMs", whole(stranded), "on hosts that are down", stranded ? "bad" : "plain"),
        ),
    card("Reserves", table(columns(names), found.reserves, { empty: "The policy has no reserves." })),
  ];
}

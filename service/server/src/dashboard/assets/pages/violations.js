// The rules that running VMs break, and the hosts that a rule cannot use.

import { get } from "../api.js";
import { card, commas, h, heading, link, note, pill } from "../dom.js";
import { count, whole } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const MOST_LISTED = 50;

const some = (items, show) => [
  commas(items.slice(0, MOST_LISTED).map(show)),
  items.length > MOST_LISTED && ` and ${whole(items.length - MOST_LISTED)} more`,
];

const columns = (names) => [
  { title: "Rule of", value: (row) => names.owner(row.owner) },
  { title: "Kind", value: (row) => row.kind, show: (row) => pill(row.kind, "bad") },
  { title: "Level", value: (row) => row.level },
  {
    title: "Where",
    value: (row) => row.domain,
    show: (row) => link("fleet", { find: row.domain }, row.domain),
  },
  {
    title: "Project",
    value: (row) => names.project(row.project),
    show: (row) => names.projectLink(row.project),
  },
  {
    title: "Shares with",
    value: (row) => row.others.map(names.project).join(", "),
    show: (row) => some(row.others, names.projectLink),
  },
  {
    title: "VMs",
    value: (row) => row.instances.join(" "),
    show: ({ instances }) =>
      h(
        "details",
        h("summary", count(instances.length, "VM")),
        some(instances, (find) => link("decisions", { find }, h("code", find))),
      ),
  },
];

export default async function violationsPage(_query, status) {
  const [found, names] = await Promise.all([get(["v1", "violations"]), readNames()]);
  const unlabelled = [
    { title: "Host", value: (host) => host.name, show: (host) => link("host", { id: host.uuid }, host.name) },
    { title: "Names no", value: (host) => host.level },
  ];
  const empty = `No running VM breaks a rule. The cloud has ${count(status.rules, "rule")}.`;
  return [
    heading("Violations"),
    card("Broken rules", table(columns(names), found.violations, { csv: "violations", empty })),
    found.unlabelled_hosts.length > 0 &&
      card(
        "Unlabelled hosts",
        note("A project with a rule at that level is never given these hosts."),
        table(unlabelled, found.unlabelled_hosts, { csv: "unlabelled-hosts" }),
      ),
  ];
}

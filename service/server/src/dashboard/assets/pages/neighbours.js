// How well tenants can tell hosts apart, and which of them seek the better hardware.

import { get } from "../api.js";
import { bar, card, commas, h, heading, note, pill, stat, stats } from "../dom.js";
import { count, decimal, percent, whole } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const fixed = (score) => score.toFixed(3);
const fate = ({ discarded, launches }) => `${discarded} of ${launches}`;

const LABELS = [
  { title: "Label", value: (row) => row.label },
  { title: "Values", value: (row) => row.values, format: whole },
  { title: "Hosts", value: (row) => row.hosts, format: whole },
  {
    title: "Share of the score",
    value: (row) => row.share,
    format: percent,
    show: (row) => [percent(row.share), bar(row.share, "plus")],
  },
  { title: "Hidden from projects", value: (row) => row.hidden, format: percent },
];

const projectColumns = (names) => [
  {
    title: "Project",
    value: (row) => names.project(row.project),
    show: (row) => [names.projectLink(row.project), " ", row.seeking && pill("seeking", "bad")],
  },
  { title: "Evidence", value: (row) => row.evidence, format: decimal },
  { title: "Launches discarded, ordinary", value: (row) => fate(row.ordinary) },
  { title: "Launches discarded, better", value: (row) => fate(row.better) },
  { title: "VMs, ordinary", value: (row) => row.ordinary.vms, format: whole },
  { title: "VMs, better", value: (row) => row.better.vms, format: whole },
];

function advice({ hide, target }) {
  if (!hide.labels.length) return note(`The score is under ${target}, so no label needs hiding.`);
  const labels = commas(hide.labels.map((label) => h("code", label)));
  return h("p", `To get under ${target}, hide `, labels, `. The score would be ${fixed(hide.heteroscore)}.`);
}

function seekers({ label, projects, better_hosts, better_share }, names) {
  if (!label) return note("Nothing is watched until the policy's seeking.label marks the better hosts.");
  const rows = projects.toSorted((a, b) => b.evidence - a.evidence);
  const empty = "No project has deleted a VM lately.";
  return [
    note(h("code", label), ` marks ${count(better_hosts, "host")}, with ${percent(better_share)} of the cores.`),
    table(projectColumns(names), rows, { csv: "seekers", empty }),
  ];
}

export default async function neighboursPage() {
  const [exposure, seeking, policy, names] = await Promise.all([
    get(["v1", "exposure"]),
    get(["v1", "seekers"], { all: true }),
    get(["v1", "policy"]),
    readNames(),
  ]);
  const [{ lanes }, keyed] = [policy.exposure, policy.weights.keyed_choice];
  const tone = (isBad) => (isBad ? "bad" : "plain");
  const empty = "Tenants have no label to tell hosts apart by.";
  return [
    heading("Neighbours"),
    stats(
      stat(
        "HeteroScore",
        fixed(exposure.heteroscore),
        `of ${count(exposure.hosts, "host")}; ${fixed(exposure.after_hiding)} after hiding`,
        tone(exposure.after_hiding >= exposure.target),
      ),
      stat("Lanes", lanes > 1 ? whole(lanes) : "Off", "that keep to hosts of their own"),
      stat("Keyed choice", keyed > 0 ? String(keyed) : "Off", "how far from the best score"),
      stat(
        "Seekers",
        seeking.label ? whole(seeking.seeking) : "–",
        `defence: ${seeking.defence}`,
        tone(seeking.seeking > 0),
      ),
    ),
    card("Co-location exposure", advice(exposure), table(LABELS, exposure.labels, { csv: "labels", empty })),
    card("Instance seeking", seekers(seeking, names)),
  ];
}

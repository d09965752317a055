// The latest decisions, or those about one instance or one Nova request.

import { get } from "../api.js";
import { ask, card, choice, go, h, heading, link, note, pager, pill } from "../dom.js";
import { size, time, whole } from "../format.js";
import { readNames } from "../names.js";
import { table } from "../table.js";

const UUID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i;
// Each decision lists every host that it rejected, so in a large fleet a page is heavy.
const PAGE = 25;

function outcome({ mode, unplaced, hosts }) {
  if (mode === "shadow") return [unplaced ? "shadow: would refuse" : "shadow", "warn"];
  if (!unplaced) return ["shortlisted", "good"];
  return [hosts.length ? "partly refused" : "refused", "bad"];
}

export const outcomePill = (decision) => pill(...outcome(decision));

const projectColumn = (names) => ({ title: "Project", value: (row) => names.project(row.project) });

const columns = (names) => [
  {
    title: "When",
    value: (row) => time(row.made_at),
    show: (row) => link("decision", { id: row.id }, time(row.made_at)),
  },
  { title: "Instance", value: (row) => row.instance, show: (row) => h("code", row.instance) },
  projectColumn(names),
  { title: "Operation", value: (row) => row.operation },
  { title: "Size", value: size },
  { title: "Outcome", value: (row) => outcome(row)[0], show: outcomePill },
  {
    title: "First choice",
    value: ({ hosts: [best] }) => (best ? names.host(best.uuid) : ""),
    show: ({ hosts: [best] }) => (best ? names.hostLink(best.uuid) : "–"),
  },
];

const holdColumns = (names) => [
  {
    title: "Request",
    value: (hold) => hold.request,
    show: (hold) => link("decision", { id: hold.decision }, hold.request),
  },
  projectColumn(names),
  { title: "Hosts held", value: (hold) => hold.hosts.length, format: whole },
  { title: "Age in minutes", value: (hold) => hold.age_s / 60, format: whole },
];

export default async function decisions({ find, show = "all", marker }, status) {
  const about = { [UUID.test(find) ? "instance" : "request"]: find };
  const [page, names, overdue] = await Promise.all([
    get(["v1", "decisions"], { ...about, refused: show === "refused" || null, marker, limit: PAGE }),
    readNames(),
    status.holds_overdue > 0 && get(["v1", "holds"], { overdue: true }),
  ]);
  const empty = find ? `No stored decision is about ${find}.` : "No decisions to show.";
  const field = { placeholder: "Instance UUID or request id", value: find };
  return [
    heading("Decisions"),
    overdue &&
      card(
        "Overdue holds",
        note("Once Nova has given up on a request, release it with DELETE /v1/decisions/{id}/hold."),
        table(holdColumns(names), overdue.holds),
      ),
    card(
      null,
      h(
        "div.toolbar",
        choice({ all: "All", refused: "Refused" }, show, (show) => go("decisions", { find, show })),
        ask(field, "Find", (find) => go("decisions", { find })),
      ),
      table(columns(names), page.decisions, { csv: "decisions", empty }),
      pager("decisions", { find, show, marker }, page.next),
    ),
  ];
}

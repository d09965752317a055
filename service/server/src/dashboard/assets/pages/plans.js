// The latest plans, or one with its moves.

import { get } from "../api.js";
import { card, facts, h, heading, link, pager } from "../dom.js";
import { time, whole } from "../format.js";
import { readNames } from "../names.js";
import { outcome, someHosts, statePill } from "../outcome.js";
import { table } from "../table.js";

const state = { title: "State", value: (row) => row.state, show: (row) => statePill(row.state) };
const event = ({ at, by }) => `${time(at)} by ${by}`;

async function one(id) {
  const [plan, names] = await Promise.all([get(["v1", "plans", id]), readNames()]);
  const about = facts([
    ["Plan", h("code", plan.id)],
    plan.drain.length > 0 && ["Drains", someHosts(plan.drain, names)],
    ["Proposed", event(plan.proposed)],
    plan.approved && ["Approved", event(plan.approved)],
    plan.cancelled && ["Cancelled", event(plan.cancelled)],
    ["Moves done", `${whole(plan.moves_done)} of ${whole(plan.moves_planned)}`],
    plan.error && ["Stopped at", plan.error],
    ["proposed", "failed"].includes(plan.state) && ["To run it", h("code", `berth plans apply ${plan.id}`)],
  ]);
  return [
    heading(plan.kind === "drain" ? "Drain" : "Rebalance", statePill(plan.state)),
    card(null, about),
    outcome(plan, names, [state, { title: "Note", value: (row) => row.note }]),
  ];
}

export default async function plansPage(query) {
  if (query.id) return one(query.id);
  const { plans, next } = await get(["v1", "plans"], { marker: query.marker });
  const columns = [
    {
      title: "Proposed",
      value: (plan) => time(plan.proposed.at),
      show: ({ id, proposed }) => link("plans", { id }, time(proposed.at)),
    },
    { title: "Kind", value: (plan) => plan.kind },
    state,
    { title: "Moves", value: (plan) => plan.moves_planned, format: whole },
    { title: "Done", value: (plan) => plan.moves_done, format: whole },
    { title: "Blocked VMs", value: (plan) => plan.vms_blocked, format: whole },
    { title: "Approved by", value: (plan) => plan.approved?.by },
  ];
  const empty = "There are none. “berth drain” and “berth rebalance” propose them.";
  return [heading("Plans"), card(null, table(columns, plans, { csv: "plans", empty }), pager("plans", query, next))];
}

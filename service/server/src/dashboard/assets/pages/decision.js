// One decision: each shortlisted host's score, and why others were rejected.

import { get } from "../api.js";
import { ask, bar, card, commas, facts, fill, h, heading, link, note, pill, stat, stats } from "../dom.js";
import { count, decimal, score, size, sum, time, whole, words } from "../format.js";
import { readNames } from "../names.js";
import { downloadButton } from "../table.js";
import { outcomePill } from "./decisions.js";

const SCORES_SHOWN = 12;
const HOSTS_NAMED = 24;
const HOLDS = { none: "None", open: "Open", ended: "Ended on evidence", released: "Released by an operator" };

const preference = ({ label, values, hidden }) => [
  h("code", `${label}=${values.join(",")}`),
  hidden && [" ", pill("hidden")],
];
const part = ({ value, weight }) => value * weight;

/** Every host's bars share one scale, so that they can be compared. */
function scores(hosts, names) {
  const largest = Math.max(
    ...hosts.flatMap((host) => Object.values(host.terms).map((term) => Math.abs(part(term)))),
  );
  const row = ([name, term]) =>
    h(
      "div.term",
      h("span", words(name)),
      bar(Math.abs(part(term)) / largest, part(term) < 0 ? "minus" : "plus"),
      h("small", `${decimal(term.value)} × ${term.weight}`),
      h("b", score(part(term))),
    );
  return hosts.map((host, rank) => {
    const terms = Object.entries(host.terms).filter(([, term]) => part(term) !== 0);
    return h(
      "div.ranked",
      h(
        "h3",
        `${rank + 1}.`,
        names.hostLink(host.uuid),
        host.spare && pill("spare"),
        h("b", score(host.score)),
      ),
      terms.sort(([, a], [, b]) => part(b) - part(a)).map(row),
    );
  });
}

function because({ message, owner, kind, level }, names) {
  return owner ? `would break the “${kind}” rule of ${names.owner(owner)} at ${level} level` : message;
}

function rejections(decision, names) {
  if (!decision.rejections.length) return note("Berth rejected none of the hosts that Nova offered.");
  const rows = decision.rejections.flatMap((why) => why.hosts.map((host) => ({ host, why })));
  const columns = [
    { title: "Host", value: ({ host }) => names.host(host) },
    { title: "Reason", value: ({ why }) => why.reason },
    { title: "Detail", value: ({ why }) => because(why, names) },
  ];
  const cause = (why) =>
    h(
      "div.rejection",
      h("h3", pill(words(why.reason), "bad"), count(why.hosts.length, "host")),
      h("p", `${why.hosts.length > 1 ? "Each" : "It"} ${because(why, names)}.`),
      note(
        commas(why.hosts.slice(0, HOSTS_NAMED).map(names.hostLink)),
        why.hosts.length > HOSTS_NAMED && ` and ${whole(why.hosts.length - HOSTS_NAMED)} more`,
      ),
    );
  return [decision.rejections.map(cause), h("div.actions", downloadButton("rejections", columns, rows))];
}

function whyNot(id, names) {
  const answer = h("p", { role: "status" });
  const verdicts = {
    shortlisted: ({ rank }) => `was shortlisted, at rank ${rank}`,
    outranked: ({ rank }) => `could take it, but ranked ${rank}`,
    rejected: (why) => `was rejected: it ${because(why, names)}`,
    not_offered: () => "was not offered: Placement or one of Nova's filters had left it out",
  };
  const explain = async (name) => {
    const host = names.hosts.find((host) => host.name === name || host.uuid === name);
    if (!host) return fill(answer, `Berth knows no host ${name}.`);
    try {
      const { host: found } = await get(["v1", "decisions", id], { host: host.uuid });
      fill(answer, names.hostLink(host.uuid), ` ${verdicts[found.verdict](found)}.`);
    } catch (error) {
      fill(answer, error.message);
    }
  };
  return [ask({ placeholder: "Host name or UUID" }, "Explain", explain), answer];
}

export default async function decisionPage({ id }) {
  const [decision, names] = await Promise.all([get(["v1", "decisions", id]), readNames()]);
  const { hosts, outranked, policy_version: version } = decision;
  const rejected = sum(decision.rejections, (why) => why.hosts.length);
  const others = (find) => link("decisions", { find }, h("code", find));
  const record = facts([
    ["Instance", others(decision.instance)],
    ["Request", others(decision.request)],
    ["Project", names.projectLink(decision.project)],
    ["Asked for", `${words(decision.operation)} of ${count(decision.count, "VM")}: ${size(decision)}`],
    ["Made", `${time(decision.made_at)}, after waiting ${whole(decision.waited_ms)} ms`],
    ["Policy", [link("policy", { version }, `Version ${version}`), `, with the ${decision.search} search`]],
    decision.preferences && ["Prefers", commas(decision.preferences.map(preference))],
    decision.hardware && ["Hardware due", `${decision.hardware.class}: ${decision.hardware.reason}`],
    ["Hold", HOLDS[decision.hold.state]],
    decision.landed_on && ["Landed on", names.hostLink(decision.landed_on)],
    decision.current_host && ["Now on", names.hostLink(decision.current_host)],
  ]);
  const shortlist = card(
    "Scores",
    hosts.length ? scores(hosts.slice(0, SCORES_SHOWN), names) : note("No host could take this VM."),
    hosts.length > SCORES_SHOWN && note(`These are the first ${SCORES_SHOWN} of ${whole(hosts.length)}.`),
  );
  return [
    heading("Decision", outcomePill(decision), h("code.note", decision.id)),
    decision.notes.map((text) => h("p.problem", text)),
    stats(
      stat("Offered by Nova", whole(hosts.length + outranked + rejected), "hosts"),
      stat("Rejected", whole(rejected), "for a rule, or for lack of room"),
      stat("Outranked", whole(outranked), "could take it, and were left off"),
      stat(
        "Shortlisted",
        whole(hosts.length),
        `with ${count(
          sum(hosts, (host) => host.spare),
          "spare",
        )}`,
      ),
    ),
    h(
      "div.columns",
      h("div", shortlist, card("What about another host?", whyNot(id, names))),
      h("div", card("Rejections", rejections(decision, names)), card("Record", record)),
    ),
  ];
}

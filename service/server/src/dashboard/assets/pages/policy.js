// Who changed the policy, when and how, beside one version in full.

import { get } from "../api.js";
import { card, h, heading, link, note, pager, pill } from "../dom.js";
import { time } from "../format.js";

const change = ({ key, from, to }) =>
  h("div.change", h("code", key), h("del", JSON.stringify(from)), "→", h("ins", JSON.stringify(to)));

export default async function policyPage({ version, marker }, { policy_version: inForce }) {
  const [history, shown] = await Promise.all([
    get(["v1", "policy", "versions"], { marker }),
    get(["v1", "policy", "versions", version ?? inForce]),
  ]);
  const entry = ({ version, author, created_at, changes }) =>
    h(
      "li",
      h(
        "h3",
        link("policy", { version, marker }, `Version ${version}`),
        version === inForce && pill("in force", "good"),
      ),
      note(version ? [`${time(created_at)}, by `, h("bdi", author)] : "The built-in default"),
      changes.map(change),
    );
  return [
    heading("Policy"),
    h(
      "div.columns",
      card(
        "History",
        h("ol.timeline", history.versions.map(entry)),
        pager("policy", { marker }, history.next),
      ),
      card(`Version ${shown.version} in full`, h("pre", JSON.stringify(shown.policy, null, 2))),
    ),
  ];
}

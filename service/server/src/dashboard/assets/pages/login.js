// Asks for a token, and keeps it only if it may see the whole cloud.

import { get, session } from "../api.js";
import { ask, fill, h, note } from "../dom.js";

const INVALID = "That token is not valid.";
const REFUSALS = { 401: INVALID, 403: "That token may not see the whole cloud." };

export default function login(enter, why) {
  const problem = h("p.problem", { role: "alert" }, why);
  const check = async (token) => {
    // The browser would refuse to put anything else in a header.
    if (!/^[!-~]+$/.test(token)) return fill(problem, INVALID);
    try {
      await get(["v1", "status"], {}, token);
      session.start(token);
      enter();
    } catch (error) {
      fill(problem, REFUSALS[error.status] ?? error.message);
    }
  };
  return h(
    "section.card.login",
    h("h1", "Sign in"),
    note("Paste a Berth token with the read or admin scope, or the Keystone token of an admin or reader."),
    ask({ type: "password", placeholder: "Token", autocomplete: "off", autofocus: "" }, "Sign in", check),
    problem,
    note("This prints a Keystone token:"),
    h("pre", "openstack token issue -f value -c id"),
  );
}

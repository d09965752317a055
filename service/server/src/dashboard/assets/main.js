// Shows the page that the address names, and keeps the banner true.
//
// A page is an async function from its query and Berth's status to elements.

import { get, session } from "./api.js";
import { card, fill, h, link, note } from "./dom.js";
import { count, time, whole } from "./format.js";
import capacity from "./pages/capacity.js";
import decision from "./pages/decision.js";
import decisions from "./pages/decisions.js";
import dedicated from "./pages/dedicated.js";
import fleet from "./pages/fleet.js";
import host from "./pages/host.js";
import interference from "./pages/interference.js";
import login from "./pages/login.js";
import plans from "./pages/plans.js";
import neighbours from "./pages/neighbours.js";
import policy from "./pages/policy.js";
import reference from "./pages/reference.js";
import reserve from "./pages/reserve.js";
import violations from "./pages/violations.js";

const STATUS_EVERY_MS = 30_000;
const PAGES = new Map(
  Object.entries({ fleet, host, decisions, decision, violations, capacity, reserve, plans, dedicated, interference, policy, api: reference }),
);
PAGES.set("neighbours", neighbours);
const TABS = new Map(Object.entries({ host: "fleet", decision: "decisions" }));
const [main, banner, signOut, violationCount] = ["main", "#banner", "#sign-out", "#violation-count"].map(
  (selector) => document.querySelector(selector),
);
let latestVisit = 0;

const warning = (title, text) => h("p", h("strong", title), " ", text);

async function readStatus() {
  try {
    const status = await get(["v1", "status"]);
    const { not_enforced: why, holds_overdue: overdue } = status;
    fill(
      banner,
      why && warning("Isolation rules are not enforced:", `${why}.`),
      overdue > 0 && warning(`${count(overdue, "hold")} overdue.`, link("decisions", {}, "See which")),
      status.reserves_lost > 0 && warning("A failure reserve is lost.", link("reserve", {}, "See which")),
      status.emergency.active &&
        warning(`Emergency until ${time(status.emergency.until)}:`, status.emergency.reason),
    );
    fill(violationCount, status.violations > 0 && whole(status.violations));
    return status;
  } catch (error) {
    if (error.status !== 401) {
      fill(banner, warning("Cannot tell whether rules are enforced:", `${error.message}.`));
    }
    throw error;
  }
}

async function draw(name, query) {
  const page = PAGES.get(name);
  if (!page) return card(null, h("h1", "No such page"));
  try {
    if (session.token()) return await page(query, await readStatus());
    // The API's description is public, as /openapi.json is.
    return page === reference ? await reference() : login(visit);
  } catch (error) {
    if (error.status !== 401) return card(null, h("h1", "Cannot show this page"), note(error.message));
    session.end();
    fill(banner);
    fill(violationCount);
    return login(visit, "The token has expired or was revoked.");
  }
}

async function visit() {
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)(.*)/);
  const [name, thisVisit] = [path || "fleet", ++latestVisit];
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${TABS.get(name) ?? name}` ? "page" : null;
  }
  main.ariaBusy = true;
  const content = await draw(name, Object.fromEntries(new URLSearchParams(search)));
  if (thisVisit !== latestVisit) return;
  fill(main, content).ariaBusy = false;
  signOut.hidden = !session.token();
  document.title = `${main.querySelector("h1").textContent} · Berth`;
  scrollTo(0, 0);
}

signOut.addEventListener("click", () => {
  session.end();
  location.reload();
});
addEventListener("hashchange", visit);
setInterval(() => {
  if (session.token()) readStatus().catch((error) => error.status === 401 && visit());
}, STATUS_EVERY_MS);
visit();

"""The dashboard in headless Chromium, on a real Berth whose names would do harm if they were not text."""

import csv
import re
import time
import uuid
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from harness.berth import Berth
from harness.dashboard import chromium, sign_in
from harness.scratch import Scratch
from harness.waiting import wait_for

expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror="alert(1)">'
FORMULA = '=HYPERLINK("http://127.0.0.1/","é");@SUM(1)'
RACK = "</h3><script>alert(2)</script>"
ZONE = "__proto__"
BANK = "<b>bank&limit=0#'%2F?"
REQUEST = "req-<i>&refused=true#x"
AGGREGATE = "<svg onload=alert(3)>"
HOSTS = [str(uuid.UUID(int=n)) for n in (1, 2, 3)]
NEW_VM = str(uuid.UUID(int=99))


@pytest.fixture(scope="module")
def berth():
    """`BANK` wants hosts to itself, has the first, and shares the second. The third is empty and unracked."""
    hosts = [
        {"uuid": host, "name": name, "vcpus": 16, "ram_mib": 65536, "cpu_ratio": 2, "domains": domains}
        for host, name, domains in zip(
            HOSTS,
            [MARKUP, FORMULA, "spare"],
            [*[{"zone": ZONE, "rack": RACK}] * 2, {"zone": ZONE}],
            strict=True,
        )
    ]
    instances = [
        {
            "uuid": str(uuid.UUID(int=10 + n)),
            "project": project,
            "host": HOSTS[at],
            "vcpus": 4,
            "ram_mib": 4096,
        }
        for n, (project, at) in enumerate([(BANK, 0), (BANK, 1), (BANK, 1), ("shop", 1)])
    ]
    now = int(time.time())
    samples = [
        {"host": HOSTS[0], "at": now - age, "cpu_cores": 1.5, "ram_used_mib": 4096}
        for age in range(0, 12 * 3600, 300)
    ]
    with Scratch.open() as scratch:
        berth = scratch.start_berth()
        berth.put("/v1/inventory", {"hosts": hosts, "instances": instances})
        rules = {"rules": [{"kind": "alone", "level": "host"}]}
        berth.put(f"/v1/projects/{quote(BANK, safe='')}/isolation", rules)
        berth.post("/v1/samples", {"samples": samples})
        wait_for("the samples to be read", lambda: not berth.get("/v1/ratios")["pending"])
        berth.patch(
            "/v1/policy", {"ratios": {"mode": "apply", "aggregates": {AGGREGATE: {"mode": "advise"}}}}
        )
        wait_for("the ratios to be set", lambda: not berth.get("/v1/ratios")["pending"])
        ask(berth, request=REQUEST, instance=NEW_VM)
        yield berth


def ask(berth, **fields):
    return berth.ask(SimpleNamespace(id="shop"), [], candidates=HOSTS, **fields)


def new_token(berth, scope):
    return berth.post("/v1/tokens", {"name": str(uuid.uuid4()), "scope": scope})


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visitor(browser, berth):
    """A page that is not signed in. It must raise no error, break no policy and call nobody but Berth."""
    page, faults, urls = browser.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("console", lambda line: "status of 4" in line.text or faults.append(line.text))
    page.on("request", lambda request: urls.append(request.url))
    page.goto(berth.url)
    yield page
    page.close()
    assert not faults
    assert [url for url in urls if not url.startswith(berth.url) or "berth_" in url] == []


@pytest.fixture
def page(visitor, berth):
    sign_in(visitor, new_token(berth, "read")["token"])
    expect(visitor.locator("h1")).to_have_text("Fleet")
    return visitor


def test_a_hosts_pools_are_drawn_as_its_agent_reports_them(page, berth):
    token = berth.post("/v1/tokens", {"name": "agent", "scope": "samples", "host": HOSTS[2]})["token"]
    machine = {"shared": "1-3", "sockets": ["0-3"], "nodes": ["0-3"], "cores": ["0,2", "1,3"]}
    enclave = {"owner": {"project": BANK}, "units": ["core"]}
    pool = {
        "enclave": enclave,
        "levels": [2, 3],
        "dynamic": False,
        "vcpus": 4,
        "cpus": "1,3",
        "crowded": False,
    }
    report = {"version": "1", "interval_s": 300, "pins": False, "isolates": False, "problems": [MARKUP]}
    report |= {"machine": machine, "layout": {"fit": "whole", "pools": [pool]}, "guests": []}
    Berth(berth.url, token).put("/v1/agent", report)

    page.goto(f"{berth.url}/#/host?id={HOSTS[2]}")

    card = page.locator(".card", has_text="CPU pools")
    for text in ("observing", MARKUP, "2:1 + 3:1", f"project {BANK}, core"):
        expect(card).to_contain_text(text)
    titles = [cpu.get_attribute("title") for cpu in card.locator(".socket .cpu").all()]
    assert titles == ["CPU 0: in no pool", "CPU 2: in no pool", "CPU 1: 2:1 + 3:1", "CPU 3: 2:1 + 3:1"]


def open_tab(page, name):
    page.locator("nav").get_by_role("link", name=name).click()
    expect(page.locator("h1")).to_contain_text(name)


def figure(page, label):
    return page.locator(".stat", has=page.get_by_text(label, exact=True)).locator("strong")


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    with open(started.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_only_a_token_that_sees_all_gets_in_and_only_while_it_is_valid(visitor, berth):
    for token, refusal in [
        ("wrong", "not valid"),
        (new_token(berth, "scheduler")["token"], "may not see"),
        ("“pasted”", "not valid"),
    ]:
        sign_in(visitor, token)
        expect(visitor.get_by_role("alert")).to_contain_text(refusal)

    reader = new_token(berth, "read")
    sign_in(visitor, reader["token"])
    visitor.get_by_role("button", name="Sign out").click()
    expect(visitor.locator("h1")).to_have_text("Sign in")
    assert visitor.evaluate("sessionStorage.length + localStorage.length") == 0

    sign_in(visitor, reader["token"])
    expect(visitor.locator("h1")).to_have_text("Fleet")
    berth.delete(f"/v1/tokens/{reader['name']}")
    visitor.get_by_role("link", name="Policy").click()
    expect(visitor.get_by_role("alert")).to_contain_text("revoked")


def test_the_browser_is_told_to_parse_no_string_as_markup(browser, berth):
    page = browser.new_page()
    assert "default-src 'none'" in page.goto(f"{berth.url}/ui").headers["content-security-policy"]
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    page.close()


def test_the_fleet_is_grouped_coloured_filtered_and_downloaded(page):
    expect(page.locator(".zone h2 bdi")).to_have_text([ZONE])
    expect(page.locator(".rack bdi")).to_have_text([RACK, "No rack"])
    expect(page.locator(".tile span")).to_have_text([MARKUP, FORMULA, "spare"])
    expect(page.locator(".tile.broken span")).to_have_text([FORMULA])
    # With no samples its 12 vCPUs cost 12 of the 16 cores.
    expect(page.locator(".tile.broken b")).to_have_text("75%")

    page.get_by_role("button", name="Tenancy").click()
    expect(page.locator(".tile b")).to_have_text(["1 project", "2 projects", "empty"])
    assert [tile.get_attribute("data-shade") for tile in page.locator(".tile").all()] == ["0", "1", "none"]
    page.locator(".tile").first.hover()
    expect(page.locator(".tip strong")).to_have_text(MARKUP)

    assert [(row["Host"], row["rack"], row["VMs"]) for row in download(page)] == [
        (MARKUP, RACK, "1"),
        ("""'=HYPERLINK("http://127.0.0.1/","é");'@SUM(1)""", RACK, "3"),
        ("spare", "", "0"),
    ]
    page.get_by_label("Filter by host").fill("<IMG")
    page.reload()
    expect(page.locator(".tile")).to_have_text([f"{MARKUP}1 project"])


def test_a_host_shows_its_use_forecast_quiet_periods_and_ratio(page):
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(figure(page, "CPU ratio")).to_have_text("1.00")
    use = page.get_by_role("img", name="Use, in cores")
    for part in (".line.used", ".line.forecast", ".quiet"):
        expect(use.locator(part)).to_have_count(1)
    use.hover()
    expect(page.locator(".reading").first).to_contain_text("1.5 cores at")
    expect(page.get_by_role("row").filter(has_text="applied").first).to_contain_text("2.001.00")

    page.get_by_role("link", name=BANK).click()
    expect(page.locator(".tile span")).to_have_text([MARKUP, FORMULA])
    page.get_by_role("link", name="Show all").click()
    page.get_by_role("link", name="spare").click()
    expect(page.get_by_text("No samples in this time")).to_have_count(2)


def test_a_decision_is_found_and_explained(page, berth):
    open_tab(page, "Decisions")
    for wanted, rows in [("req-other", 0), (NEW_VM, 1), ("x", 0), (REQUEST, 1)]:
        page.get_by_label("Instance UUID or request id").fill(wanted)
        page.get_by_role("button", name="Find").click()
        expect(page.locator("tbody tr")).to_have_count(rows)
    page.locator("tbody a").first.click()

    (best,) = berth.get("/v1/decisions", instance=NEW_VM)["decisions"][0]["hosts"]
    expect(page.locator(".ranked h3")).to_have_text([f"1.spare{best['score']:+.3f}"])
    expect(page.locator(".term", has_text="empty host").locator("b")).to_have_text("-3.000")
    expect(page.locator(".rejection")).to_contain_text([f"“alone” rule of project {BANK}"])
    expect(page.locator(".rejection a")).to_have_text([MARKUP, FORMULA])
    page.get_by_label("Host name or UUID").fill(MARKUP)
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("main").get_by_role("status")).to_contain_text(f"{MARKUP} was rejected")


def test_violations_policy_history_and_capacity(page):
    open_tab(page, "Violations")
    cells = [f"project {BANK}", "alone", "host", FORMULA, BANK, "shop", re.compile("^3 VMs")]
    expect(page.locator("td")).to_have_text(cells)
    assert download(page)[0]["Where"].startswith("'=")

    open_tab(page, "Policy")
    expect(page.locator(".change", has_text="ratios.mode")).to_have_text('ratios.mode"advise"→"apply"')
    expect(page.locator(".change code", has_text=AGGREGATE)).to_have_count(1)
    page.get_by_role("link", name="Version 0").click()
    expect(page.locator("pre")).to_contain_text('"aggregates": {}')

    open_tab(page, "Capacity")
    # In so new a fleet VMs cost their full size, so the measured host of 16 cores falls from 2 to 1.
    expect(figure(page, "CPU gained")).to_have_text("-16 vCPUs")
    expect(page.locator("tbody a").last).to_have_text(MARKUP)
    page.get_by_role("button", name="vCPUs gained").click()
    expect(page.locator("tbody a").first).to_have_text(MARKUP)


def test_exposure_and_seekers(browser, scratch):
    hosts = [
        {"uuid": host, "name": host, "vcpus": 8, "ram_mib": 8192, "metadata": {MARKUP: str(n)}}
        for n, host in enumerate(HOSTS)
    ]
    vm = {"uuid": NEW_VM, "project": BANK, "host": HOSTS[0], "vcpus": 1, "ram_mib": 1024}
    berth = scratch.start_berth()
    berth.patch("/v1/policy", {"seeking": {"label": MARKUP, "better": ["2"]}})
    for instances in ([vm], []):
        berth.put("/v1/inventory", {"hosts": hosts, "instances": instances})
    page = browser.new_page()
    page.goto(berth.url)
    sign_in(page, berth.token)
    expect(page.locator("h1")).to_have_text("Fleet")
    open_tab(page, "Neighbours")

    expect(figure(page, "HeteroScore")).to_have_text("0.222")
    expect(page.get_by_role("row").filter(has_text=MARKUP)).to_contain_text("100%")
    expect(page.get_by_role("row").filter(has_text=BANK)).to_contain_text("1 of 1")
    page.close()


def test_a_banner_says_when_rules_are_not_enforced(page, berth):
    report = {"name": "nova", "shim_version": "1", "on_outage": "refuse", "max_placement_results": 1000}
    report |= {"filters": ["BerthFilter"], "weighers": ["BerthWeigher"]}
    for enforcement, tab, banner in [
        ("shadow", "Policy", "Isolation rules are not enforced: the schedulers are in shadow mode."),
        ("enforced", "Violations", ""),
    ]:
        ask(berth, ram_mib=1 << 20, scheduler={**report, "enforcement": enforcement})
        open_tab(page, tab)
        expect(page.locator("#banner")).to_have_text(banner)


def test_the_reference_has_every_call_and_every_schema_opens(visitor, berth):
    open_tab(visitor, "API")
    calls = sum(map(len, berth.get("/openapi.json")["paths"].values()))
    expect(visitor.locator("summary")).to_have_count(calls)
    while (closed := visitor.locator("details:not([open])")).count():
        closed.evaluate_all("all => all.forEach(each => each.open = true)")
        expect(visitor.locator("details[open]:not(:has(> .inside))")).to_have_count(0)
    expect(visitor.locator(".field", has_text="peak_ram_mib").first).to_contain_text("numberrequired")


def test_a_plan_and_a_rehearsed_loss_name_hosts_as_text(page, berth):
    berth.post("/v1/plans", {"drain": [HOSTS[0]]})
    berth.patch("/v1/policy", {"reserves": [{"one": "rack"}]})
    try:
        open_tab(page, "Plans")
        page.locator("tbody").get_by_role("link").first.click()
        expect(page.locator("h1")).to_have_text("Drain")
        expect(page.locator("dl")).to_contain_text(MARKUP)

        open_tab(page, "Reserve")
        expect(page.locator("#banner")).to_contain_text("A failure reserve is lost")
        expect(page.locator("tbody")).to_contain_text(f"zone {ZONE}")
        page.get_by_role("searchbox").fill(RACK)
        page.get_by_role("button", name="Try it").click()
        expect(page.locator("main")).to_contain_text("does not survive Without 2 hosts")
    finally:
        berth.patch("/v1/policy", {"reserves": None})


def test_dedicated_hosts_and_interference(page, berth):
    now = datetime.now(UTC)
    period = {"project": BANK, "from": (now - timedelta(days=1)).isoformat()}
    wait_for("the leader to look", lambda: berth.get("/v1/dedicated/statement", **period)["sharing"])
    open_tab(page, "Dedicated")
    page.get_by_label("Project name or id").fill("shop")
    page.get_by_role("button", name="Preview").click()
    expect(figure(page, "Locked hosts")).to_have_text("1")
    page.get_by_role("link", name=f"project {BANK}").click()
    expect(page.locator("h1")).to_have_text(f"Statement for project {BANK}")
    expect(page.locator(".pill").first).to_have_text("violation")

    series = {"cores": 4, "period_s": 5, "samples": [{"cpu": 0.25}]}
    berth.put("/v1/interference/profiles/db", {"series": series, "attached_to": {"flavors": [MARKUP]}})
    open_tab(page, "Interference")
    expect(page.locator("td")).to_contain_text(["db", "0.25", f"flavor {MARKUP}"])

"""Times the dashboard on a generated fleet, from each click until the browser has drawn the result."""

import statistics

from bench.fleet import Fleet, serving
from harness.dashboard import chromium, sign_in

FILTER = (
    'const box = document.querySelector("input"); box.value = "r12"; box.dispatchEvent(new Event("input"))'
)


def timer(script="", start="performance.now()"):
    """A timeout that is set in an animation frame runs after that frame is drawn."""
    return f"""async () => {{
        const start = {start};
        const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        {script};
        do await frame(); while (document.querySelector("main").ariaBusy !== "false");
        await frame();
        return performance.now() - start;
    }}"""


def dashboard(runs=3):
    fleet = Fleet(10_000, 100_000, 500)
    with serving(fleet) as service, chromium() as browser:
        # Each of these rejects most hosts.
        boots = [fleet.boot(fleet.ids) | {"project": fleet.alone[0]} for _ in range(25)]
        *_, decision = (service.call("POST", "/v1/decisions", boot)["id"] for boot in boots)
        berth, host = service.api, fleet.ids[0]
        visit = 'location.hash = "#/{}"; await new Promise(done => onhashchange = done)'.format
        steps = {
            "Change the colours": 'document.querySelector(".choice button:last-child").click()',
            "Filter": FILTER,
            "A host": visit(f"host?id={host}"),
            "Latest decisions": visit("decisions"),
            "A decision": visit(f"decision?id={decision}"),
            "Capacity": visit("capacity"),
            "Back to the fleet": visit("fleet"),
        }
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(berth.url)
        sign_in(page, berth.token)
        page.wait_for_selector(".tile", timeout=300_000)
        times = {name: [] for name in ["Load the fleet", *steps]}
        for _ in range(runs):
            page.reload()
            times["Load the fleet"].append(page.evaluate(timer(start="0")))
            assert page.locator(".tile").count() == len(fleet.ids)
            for name, script in steps.items():
                times[name].append(page.evaluate(timer(script)))
                assert page.locator("h1").inner_text() != "Cannot show this page"
        for name, each in times.items():
            print(f"{name:20} {statistics.median(each):6.0f} ms")

"""Times the dashboard on a generated fleet, from each click until the browser has drawn the result."""

import argparse
import random
import statistics
import uuid
from types import SimpleNamespace

from harness.dashboard import chromium, lone_berth, sign_in
from harness.waiting import wait_for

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


def populate(berth, size):
    draw = random.Random(1)
    ids = [str(uuid.UUID(int=n + 1)) for n in range(size)]
    hosts = [
        {"uuid": host, "name": f"cn{n}", "vcpus": 64, "ram_mib": 262144}
        | {"domains": {"zone": f"z{n // 2000}", "rack": f"r{n // 40}"}}
        for n, host in enumerate(ids)
    ]
    instances = [
        {"uuid": str(uuid.uuid4()), "project": f"p{draw.randrange(500)}", "host": host}
        | {"vcpus": 3, "ram_mib": 8192}
        for host in ids
        for _ in range(draw.randrange(21))
    ]
    berth.put("/v1/inventory", {"hosts": hosts, "instances": instances})
    berth.put("/v1/projects/bank/isolation", {"rules": [{"kind": "alone", "level": "host"}]})
    decisions = [berth.ask(SimpleNamespace(id="bank"), [], candidates=ids) for _ in range(25)]
    wait_for("every host to be planned", lambda: not berth.get("/v1/ratios")["pending"], every_s=2)
    print(f"{size} hosts and {len(instances)} VMs. Each decision rejects most hosts.")
    return ids[0], decisions[0]["id"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with lone_berth() as berth, chromium() as browser:
        host, decision = populate(berth, args.hosts)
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
        for _ in range(args.runs):
            page.reload()
            times["Load the fleet"].append(page.evaluate(timer(start="0")))
            assert page.locator(".tile").count() == args.hosts
            for name, script in steps.items():
                times[name].append(page.evaluate(timer(script)))
                assert page.locator("h1").inner_text() != "Cannot show this page"
        for name, each in times.items():
            print(f"{name:20} {statistics.median(each):6.0f} ms")


if __name__ == "__main__":
    main()

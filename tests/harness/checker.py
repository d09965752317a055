"""Judges placements from Nova's and Placement's own records, by brute force, asking Berth nothing."""

import collections
import itertools

from harness.tenants import HOST


def _forbids(rule, other):
    listed = other in rule.get("projects", ())
    return {"alone": True, "friends": not listed, "enemies": listed}[rule["kind"]]


def broken_rules(cloud, rules):
    """Every (owner, rule, intruder, host of each) among Nova's servers. `rules` is {project: [rule]}."""
    rules = {project.id: owned for project, owned in rules.items()}
    domains = collections.defaultdict(set)
    for aggregate in cloud.admin.nova.get("/os-aggregates")["aggregates"]:
        for (key, value), host in itertools.product(aggregate["metadata"].items(), aggregate["hosts"]):
            domains[host, "zone" if key == "availability_zone" else key.removeprefix("berth:")].add(value)
    tenancies = {(server["tenant_id"], server[HOST]) for server in cloud.list_servers() if server[HOST]}
    return [
        (owner, rule, other, here, there)
        for (owner, here), (other, there) in itertools.product(tenancies, repeat=2)
        for rule in rules.get(owner, ())
        if other != owner
        and _forbids(rule, other)
        and (here == there or domains[here, rule["level"]] & domains[there, rule["level"]])
    ]


def over_capacity(cloud, hosts):
    """Every (host, resource class, used, capacity) that Placement has let run over."""
    found = []
    for host in hosts:
        usages = cloud.usages(host)
        for name, inventory in cloud.inventories(host).items():
            capacity = int((inventory["total"] - inventory["reserved"]) * inventory["allocation_ratio"])
            if usages[name] > capacity:
                found.append((host, name, usages[name], capacity))
    return found

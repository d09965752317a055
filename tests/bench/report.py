"""Prints a figure beside its goals."""


def figure(what, value, unit, *, required=None, target=None, lower_is_better=False):
    def verdict(name, goal):
        met = value <= goal if lower_is_better else value >= goal
        return f"; {name} {goal:,}: {'met' if met else 'MISSED'}"

    goals = [verdict(*goal) for goal in (("required", required), ("target", target)) if goal[1] is not None]
    print(
        f"{what}: {value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}{''.join(goals)}",
        flush=True,
    )

"""`berth interference` against lavaan, SciPy and the real `perf`. Hardware counters here are synthetic."""

import json
import math
import random
import subprocess
import sys

import pytest

from harness.paths import BERTH_BIN, MEASURED
from harness.scratch import run
from harness.waiting import wait_for

REFERENCES = ["cache-references", "branches", "LLC-loads", "LLC-stores"]
MISSES = ["cache-misses", "branch-misses", "LLC-load-misses", "LLC-store-misses"]
MEANS = [-6.079, -2.049, -6.448, -8.734, -2.051, -3.796, -2.083, -1.857]
LOADINGS = [2.202, 0.179, 2.342, 2.011, 1.315, -0.259, 1.241, 1.483]

LAVAAN = """
suppressMessages(library(lavaan))
data <- read.csv(file("stdin"), header = FALSE)
fit <- suppressWarnings(cfa("F1 =~ V1 + V2 + V3 + V4\\nF2 =~ V5 + V6 + V7 + V8", data,
                            std.lv = TRUE, orthogonal = TRUE, estimator = "ML"))
stopifnot(lavInspect(fit, "converged"))
estimates <- lavInspect(fit, "est")
weights <- attr(suppressWarnings(lavPredict(fit, fsm = TRUE)), "fsm")[[1]]
cat(sprintf("%.10g", c(rowSums(estimates$lambda), diag(estimates$theta), colSums(weights),
                       fitMeasures(fit, c("chisq", "rmsea")))))
"""
SCIPY = """
import json, sys
from scipy.optimize import nnls
json.dump([nnls([row[:-1] for row in rows], [row[-1] for row in rows])[0].tolist()
           for rows in json.load(sys.stdin)], sys.stdout)
"""


def interference(*words):
    done = subprocess.run([BERTH_BIN, "interference", *words, "-f", "json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def through(*command, text):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def perf_lines(at, logs, cpu=1.0, faults=0.0, instructions=1e12):
    counts = {"instructions": instructions, "page-faults": faults}
    for n, (reference, miss) in enumerate(zip(REFERENCES, MISSES, strict=True)):
        counts[reference] = instructions * math.exp(logs[n])
        counts[miss] = counts[reference] * math.exp(logs[4 + n])
    return [f"{at},{cpu * 1000},msec,task-clock", *(f"{at},{n},,{event}" for event, n in counts.items())]


def draw_logs(draw, shared_noise=0.0):
    """Noise that the third and fourth variable of each factor have in opposite senses misfits the model."""
    logs = []
    for first in (0, 4):
        factor, shared = draw.gauss(0, 1), draw.gauss(0, shared_noise)
        noise = [draw.gauss(0, 0.05 if shared_noise else 0.4), draw.gauss(0, 0.3)]
        noise += [draw.gauss(shared, 0.4), draw.gauss(-shared, 0.4)]
        logs += [MEANS[first + n] + LOADINGS[first + n] * factor + noise[n] for n in range(4)]
    return logs


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "shared_noise"), [(1, 0.0), (2, 0.0), (3, 0.15)])
def test_the_factor_fit_is_lavaans(tmp_path, seed, shared_noise):
    draw = random.Random(seed)
    rows = [draw_logs(draw, shared_noise) for _ in range(515)]
    lines = [line for at, logs in enumerate(rows, 1) for line in perf_lines(at, logs)]
    (tmp_path / "runs.csv").write_text("\n".join(lines))

    fit = interference("learn", tmp_path / "runs.csv", "--cores", "4")["cfa"]

    table = "".join(",".join(map(str, row)) + "\n" for row in rows)
    theirs = [float(word) for word in through("Rscript", "-e", LAVAAN, text=table).split()]
    ours = [*fit["loadings"], *fit["residual_variances"], *fit["weights"], fit["chi_square"], fit["rmsea"]]
    assert ours == pytest.approx(theirs, abs=1e-4)
    # The paper's own weights imply a negative variance, so the fit must allow one.
    assert (min(fit["residual_variances"]) < 0) == bool(shared_noise)


def synthetic_coruns(path):
    """Four workloads with all four indices, each beside each other."""
    draw, lines = random.Random(1), ["# cores: 4"]
    for name in [*"abcd", *(f"{a}+{b}" for a in "abcd" for b in "abcd" if a != b)]:
        lines.append(f"# run: {name}")
        at = 0
        for _ in range(30):
            at += draw.uniform(1, 2.5) if "+" in name else 1
            lines += perf_lines(at, draw_logs(draw), draw.uniform(0, 4), 10 ** draw.uniform(0, 5))
    path.write_text("\n".join(lines))
    return path


@pytest.mark.slow
@pytest.mark.parametrize("source", ["measured", "synthetic"])
def test_the_slowdown_models_are_scipys(tmp_path, source):
    models = interference(
        "fit", MEASURED if source == "measured" else synthetic_coruns(tmp_path / "runs.csv")
    )
    fits = {**models["applications"], None: models["single"]}
    problems = [
        [
            [1, *seen["own"], *seen["neighbour"], seen["slowdown"]]
            for pair in models["pairs"]
            if name in (None, pair["application"])
            for seen in pair["observations"]
        ]
        for name in fits
    ]

    # Debian's SciPy belongs to Debian's Python.
    solutions = json.loads(through("/usr/bin/python3", "-c", SCIPY, text=json.dumps(problems)))

    assert len(solutions) >= 5
    for fitted, theirs in zip(fits.values(), solutions, strict=True):
        model = fitted["model"]
        assert [model["intercept"], *model["own"], *model["neighbour"]] == pytest.approx(theirs, abs=1e-6)


def test_files_alone_give_indices_and_a_prediction(tmp_path):
    interference("learn", MEASURED, "--out", tmp_path / "indices.json")
    learnt = ("--indices", tmp_path / "indices.json")

    faults, cpu = (
        interference("indices", MEASURED, "--run", name, *learnt)["samples"] for name in ("faults", "cpu")
    )
    prediction = interference("predict", "xz", "pipeline", MEASURED, *learnt)

    assert faults[2]["faults"] > 0.8 > cpu[2]["faults"]
    assert cpu[2]["misses"] is None
    assert prediction["alone_s"] <= prediction["run_time_after_delay_s"] < prediction["run_time_s"]


@pytest.mark.slow
def test_what_the_real_perf_writes_is_read(tmp_path):
    work = "import time\nwhile time.process_time() < 0.5: pass"
    events = "task-clock,page-faults,instructions"
    run(
        "perf",
        "stat",
        "-x,",
        "-I",
        "100",
        "-e",
        events,
        "-o",
        tmp_path / "spin.csv",
        sys.executable,
        "-c",
        work,
    )

    series = interference("indices", tmp_path / "spin.csv", "--cores", "4")

    assert 4 * series["period_s"] * sum(each["cpu"] for each in series["samples"]) == pytest.approx(
        0.5, abs=0.2
    )


def test_nova_boots_away_from_a_contended_host(cloud, berth):
    first, second = cloud.use(2)
    project = cloud.project("tenant")
    assert project.boot().host == first

    berth.post("/v1/samples", {"samples": [{"host": first.uuid, "cpu_cores": 8, "signals": {"cpu_wait": 5}}]})
    wait_for("the contention to count", lambda: berth.get("/v1/interference/hosts")["hosts"])

    assert project.boot().host == second

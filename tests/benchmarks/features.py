"""Each feature beside its fastest peer, on small and large simulated data, in CPU time.

`python -m tests.benchmarks.features [--python] [WORD...]` selects features by a word of their
titles, and `--python` omits the command line. The peers start from the true values, and lsqstudio
gets no start. A ratio is the peer's time over ours.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from lsqstudio import fit, fit_many
from tests.benchmarks import feature_peers as peers
from tests.benchmarks._timing import measure_milliseconds

DECAY = "a*exp(-x/tau) + c"
ROW_COUNTS = (96, 100_000)
LOGISTIC, IMPLICIT = "1/(1 + exp(-a - b*x))", "y = a*exp(x/4 - b*y)"
RESPONSES, EQUALITY = "A = a*exp(-k*x); B = a*(1 - exp(-k*x))", "a^2 + tau^2 + c^2 = 14"
BOUNDS = {"a": (0, None), "tau": (0, 9), "c": (0, None)}


class Feature(NamedTuple):
    title: str
    simulate: Callable
    """From x and a generator to the other columns."""
    run: Callable
    """From the columns, as keywords, to the number that `run_peer` returns too."""
    run_peer: Callable
    command: tuple[str, ...] = ()
    rtol: float = 2e-3


def add_noise(function):
    return lambda x, rng: {"y": function(x) + rng.normal(0, 0.05, len(x))}


def evaluate_decay(x):
    return peers.evaluate_decay(x, *peers.DECAY_VALUES)


def simulate_binomial(x, rng):
    return {"y": rng.binomial(20, 1 / (1 + np.exp(4 - 0.8 * x))), "trials": np.full(len(x), 20)}


def simulate_ar1(x, rng):
    return {
        "y": 2 * x + np.convolve(rng.normal(0, 0.2, len(x) + 29), 0.6 ** np.arange(30), "valid")
    }


def simulate_responses(x, rng):
    reactant, (first, second) = 3 * np.exp(-x / 2), rng.normal(0, 0.05, (2, len(x)))
    return {"A": reactant + first, "B": 3 - reactant + second}


def simulate_groups(x, rng):
    return simulate_decay(x, rng) | {"group": np.arange(len(x)) % peers.GROUP_COUNT}


def simulate_sites(x, rng):
    codes = np.arange(len(x)) % peers.GROUP_COUNT
    return {"y": x + codes + rng.normal(size=len(x)), "site": np.take(list("abcdefgh"), codes)}


def fit_with_errors(*arguments, **options):
    """Every peer estimates a covariance, so ours is part of the time."""
    result = fit(*arguments, **options)
    assert all(result.stderr.values())
    return result


def profile_derived(x, y):
    result = fit(x, y, DECAY, derived={"area": "a*tau"})
    return (result.estimates | result.derived)["area"].interval[1]


def build_command(model, *flags):
    return ("fit", "--x=x", "--y=y", f"--model={model}", *flags)


simulate_decay = add_noise(evaluate_decay)
FEATURES = [
    Feature(
        "Derived quantity, profile (iminuit)",
        simulate_decay,
        profile_derived,
        peers.profile_derived,
        build_command(DECAY, "--derive=area = a*tau"),
    ),
    Feature(
        "Bounds, profile (iminuit)",
        simulate_decay,
        lambda x, y: fit(x, y, DECAY, bounds=BOUNDS).intervals["tau"][1],
        peers.profile_bounded,
        build_command(DECAY, "--bound=a=0:", "--bound=tau=0:9", "--bound=c=0:"),
    ),
    Feature(
        "Nonlinear equality (SLSQP)",
        simulate_decay,
        lambda x, y: fit(x, y, DECAY, equalities=EQUALITY).params["tau"],
        peers.fit_equality,
        build_command(DECAY, f"--equality={EQUALITY}"),
    ),
    Feature(
        "Poisson, log link (GLM)",
        lambda x, rng: {"y": rng.poisson(np.exp(3 - 0.3 * x))},
        lambda x, y: fit(x, y, "exp(a + b*x)", "poisson").stderr["b"],
        peers.fit_poisson,
        build_command("exp(a + b*x)", "--loss=poisson"),
    ),
    Feature(
        "Poisson decay (iminuit)",
        lambda x, rng: {"y": rng.poisson(10 * evaluate_decay(x))},
        lambda x, y: fit_with_errors(x, y, DECAY, "poisson").params["tau"],
        peers.fit_poisson_decay,
        build_command(DECAY, "--loss=poisson"),
    ),
    Feature(
        "Binomial (GLM)",
        simulate_binomial,
        lambda x, y, trials: fit(x, y, LOGISTIC, "binomial", trials=trials).stderr["b"],
        peers.fit_binomial,
        build_command(LOGISTIC, "--loss=binomial", "--trials=trials"),
    ),
    Feature(
        "Sigma in f (curve_fit)",
        lambda x, rng: {"y": evaluate_decay(x) * rng.normal(1, 0.05, len(x))},
        lambda x, y: fit_with_errors(x, y, DECAY, sigma="0.05*f").params["tau"],
        peers.fit_fitted_sigma,
        build_command(DECAY, "--sigma=0.05*f"),
    ),
    Feature(
        "AR(1) (GLSAR)",
        simulate_ar1,
        lambda x, y: fit_with_errors(x, y, "line", correlation="ar1").params["slope"],
        peers.fit_ar1,
        build_command("line", "--correlation=ar1"),
        rtol=1e-2,
    ),
    Feature(
        "Errors in x (ODRPACK)",
        lambda x, rng: simulate_decay(x + rng.normal(0, 0.03, len(x)), rng),
        lambda x, y: fit_with_errors(x, y, DECAY, sigma=0.05, sigma_x=0.03).params["tau"],
        peers.fit_errors_in_x,
        build_command(DECAY, "--sigma=0.05", "--sigma-x=0.03"),
    ),
    Feature(
        "Callable, traced (curve_fit)",
        simulate_decay,
        lambda x, y: fit_with_errors(x, y, peers.evaluate_decay).params["tau"],
        peers.fit_callable,
    ),
    Feature(
        "Callable, opaque (curve_fit)",
        add_noise(lambda x: peers.evaluate_cusp(x, 3, 5, 1)),
        lambda x, y: fit_with_errors(x, y, peers.evaluate_cusp).params["m"],
        peers.fit_opaque_callable,
    ),
    Feature(
        "Implicit equation (curve_fit)",
        add_noise(lambda x: peers.solve_diode(x, 1, 0.5)),
        lambda x, y: fit_with_errors(x, y, IMPLICIT).params["b"],
        peers.fit_implicit,
        build_command(IMPLICIT),
    ),
    Feature(
        "Several responses (curve_fit)",
        simulate_responses,
        lambda x, **responses: fit_with_errors(x, responses, RESPONSES).params["k"],
        peers.fit_responses,
        ("fit", "--x=x", "--y=A", "--y=B", f"--model={RESPONSES}"),
    ),
    Feature(
        "Global fit with a test (curve_fit)",
        simulate_groups,
        lambda x, y, group: fit_many(x, y, DECAY, group=group, share="tau").sharing.test.statistic,
        peers.compare_sharing,
        ("batch", "--x=x", "--y=y", "--group=group", f"--model={DECAY}", "--share=tau"),
    ),
    Feature(
        "Categorical predictor (OLS)",
        simulate_sites,
        lambda x, y, site: fit({"x": x, "site": site}, y, "linear").stderr["c1"],
        peers.fit_categories,
        build_command("linear", "--x=site"),
    ),
    Feature(
        "Bootstrap of 200 (curve_fit)",
        simulate_decay,
        lambda x, y: fit(x, y, DECAY).bootstrap(200).stderr["tau"],
        peers.run_bootstrap,
        build_command(DECAY, "--bootstrap=200"),
        rtol=0.25,
    ),
    *(
        Feature(
            f"Smoother {model} ({peer_name})",
            simulate_decay,
            lambda x, y, model=model: fit(x, y, model).predict(5.0),
            run_peer,
            build_command(model),
            rtol=0.05,
        )
        for model, peer_name, run_peer in (
            ("spline", "SciPy", peers.fit_spline),
            ("loess(0.5)", "lowess", peers.fit_loess),
            ("gp", "scikit-learn", peers.fit_gaussian_process),
        )
    ),
]


def simulate_columns(feature, row_count):
    x = np.linspace(0, 10, row_count)
    return {"x": x} | feature.simulate(x, np.random.default_rng(0))


def measure_process(*arguments):
    """Return the CPU time of a Python process, in milliseconds."""

    def run():
        subprocess.run([sys.executable, "-m", *arguments], check=True, capture_output=True)

    return measure_milliseconds(run, clock=lambda: sum(os.times()[2:4]))[0]


def compare_in_python(feature, columns):
    repeat_count = 3 if len(columns["x"]) < 1000 else 2
    our_ms, actual = measure_milliseconds(lambda: feature.run(**columns), repeat_count)
    peer_ms, expected = measure_milliseconds(lambda: feature.run_peer(columns), repeat_count)
    remark = "" if np.isclose(actual, expected, feature.rtol, 0) else f" {actual} != {expected}"
    return f"{our_ms:8.1f} ms {peer_ms / our_ms:6.2f}x{remark}"


def compare_commands(feature, columns, directory):
    path = str(Path(directory) / "data.csv")
    pl.DataFrame(columns).write_csv(path)
    our_ms = measure_process("lsqstudio", feature.command[0], path, *feature.command[1:])
    peer_ms = measure_process(peers.__name__, feature.run_peer.__name__, path)
    return f"{our_ms:8.0f} ms {peer_ms / our_ms:6.2f}x"


def main(arguments):
    words = [argument.lower() for argument in arguments if argument != "--python"]
    print(f"Python at {ROW_COUNTS[0]} and {ROW_COUNTS[1]:,} rows, and then the command line")
    for feature in FEATURES:
        if words and not any(word in feature.title.lower() for word in words):
            continue
        tables = [simulate_columns(feature, row_count) for row_count in ROW_COUNTS]
        cells = [compare_in_python(feature, columns) for columns in tables]
        if feature.command and "--python" not in arguments:
            with tempfile.TemporaryDirectory() as directory:
                cells += [compare_commands(feature, columns, directory) for columns in tables]
        print(f"{feature.title:36}", *cells, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times multiple regression on many rows against numpy, and on more predictors than rows."""

import resource
import time

import numpy as np

import lsqstudio


def measure_cpu_time(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def time_wide_fits(rng):
    x = rng.normal(size=(100, 1999))
    y = x[:, :5].sum(axis=1) + rng.normal(size=100)
    for penalty, quantity in (("lasso", "params"), ("ridge", "params"), ("ridge", "stderr")):
        seconds = measure_cpu_time(
            lambda p=penalty, q=quantity: getattr(lsqstudio.fit(x, y, "linear", penalty=p), q)
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"100 rows by 1,999, {penalty}, {quantity}: {seconds:.2f} s, peak {peak:.0f} MB")


def time_tall_fit(rng):
    x = rng.normal(size=(500_000, 50))
    y = x @ rng.normal(size=50) + rng.normal(size=len(x))
    jobs = (
        lambda: lsqstudio.fit(x, y, "linear").params,
        lambda: np.linalg.lstsq(np.column_stack([np.ones(len(x)), x]), y),
    )
    ours, peer = np.min([[measure_cpu_time(job) for job in jobs] for _ in range(3)], axis=0)
    print(f"500,000 rows by 50: {ours:.3f} s, lstsq {peer:.3f} s, ratio {peer / ours:.1f}")


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    time_wide_fits(generator)
    time_tall_fit(generator)

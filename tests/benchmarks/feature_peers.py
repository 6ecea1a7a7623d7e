"""What a user of SciPy, iminuit, statsmodels or scikit-learn would write for each feature.

Each function takes the columns, starts from the true values, and returns one number to compare.
`python -m tests.benchmarks.feature_peers FUNCTION FILE` runs one as a script of that user's.
"""

import sys
import warnings

import numpy as np

DECAY_VALUES = (3.0, 2.0, 1.0)
GROUP_COUNT = 8


def evaluate_decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def evaluate_cusp(x, a, m, w):
    """`np.interp` keeps this from being traced into a formula."""
    return a * np.interp((x - m) / w, [-9, -1, 0, 1, 9], [0, 0.3, 1, 0.3, 0])


def solve_diode(x, a, b):
    """Solve y = a*exp(x/4 - b*y), by Newton's method."""
    y = np.zeros_like(x)
    for _ in range(12):
        term = a * np.exp(x / 4 - b * y)
        y = y - (y - term) / (1 + b * term)
    return y


def fit_curve(function, x, y, start, **options):
    from scipy.optimize import curve_fit

    return curve_fit(function, x, y, start, **options)[0]


def run_minos(columns, function, start, limits=None):
    """Return the upper profile limit of the second parameter, having found all the limits."""
    from iminuit import Minuit
    from iminuit.cost import LeastSquares
    from scipy.stats import t

    x, y = columns["x"], columns["y"]
    values = fit_curve(function, x, y, start)
    dof = len(x) - len(start)
    sigma = np.sqrt(np.square(y - function(x, *values)).sum() / dof)
    minuit = Minuit(LeastSquares(x, y, sigma * t.ppf(0.975, dof), function), *values)
    if limits:
        minuit.limits = limits
    minuit.migrad().minos()
    return minuit.values[1] + minuit.merrors[1].upper


def profile_derived(columns):
    """The parameters are profiled, and then the area, as a parameter of another form."""
    run_minos(columns, evaluate_decay, DECAY_VALUES)
    return run_minos(columns, lambda x, a, area, c: evaluate_decay(x, a, area / a, c), (3, 6, 1))


def profile_bounded(columns):
    return run_minos(columns, evaluate_decay, DECAY_VALUES, [(0, None), (0, 9), (0, None)])


def fit_equality(columns):
    from scipy.optimize import minimize

    def compute_cost(values):
        return np.mean(np.square(columns["y"] - evaluate_decay(columns["x"], *values)))

    constraint = {"type": "eq", "fun": lambda p: p[0] ** 2 + p[1] ** 2 + p[2] ** 2 - 14}
    return minimize(compute_cost, DECAY_VALUES, constraints=constraint, tol=1e-12).x[1]


def fit_poisson(columns):
    import statsmodels.api as sm

    return sm.GLM(columns["y"], sm.add_constant(columns["x"]), sm.families.Poisson()).fit().bse[1]


def fit_poisson_decay(columns):
    from iminuit import Minuit

    def compute_cost(a, tau, c):
        rates = evaluate_decay(columns["x"], a, tau, c)
        return 2 * (rates - columns["y"] * np.log(rates)).sum()

    return Minuit(compute_cost, 30, 2, 10).migrad().hesse().values[1]


def fit_binomial(columns):
    import statsmodels.api as sm

    outcomes = np.column_stack([columns["y"], columns["trials"] - columns["y"]])
    return sm.GLM(outcomes, sm.add_constant(columns["x"]), sm.families.Binomial()).fit().bse[1]


def fit_fitted_sigma(columns):
    x, values = columns["x"], DECAY_VALUES
    for _ in range(4):
        values = fit_curve(
            evaluate_decay, x, columns["y"], values, sigma=evaluate_decay(x, *values)
        )
    return values[1]


def fit_ar1(columns):
    import statsmodels.api as sm

    return sm.GLSAR(columns["y"], sm.add_constant(columns["x"]), 1).iterative_fit(10).params[1]


def fit_errors_in_x(columns):
    with warnings.catch_warnings(action="ignore"):
        from scipy import odr

    data = odr.RealData(columns["x"], columns["y"], 0.03, 0.05)
    return odr.ODR(data, odr.Model(lambda p, x: evaluate_decay(x, *p)), DECAY_VALUES).run().beta[1]


def fit_callable(columns):
    return fit_curve(evaluate_decay, columns["x"], columns["y"], DECAY_VALUES)[1]


def fit_opaque_callable(columns):
    return fit_curve(evaluate_cusp, columns["x"], columns["y"], (3, 5, 1))[1]


def fit_implicit(columns):
    return fit_curve(solve_diode, columns["x"], columns["y"], (1, 0.5))[1]


def fit_responses(columns):
    def evaluate(x, a, k):
        return np.append(a * np.exp(-k * x), a * (1 - np.exp(-k * x)))

    return fit_curve(evaluate, columns["x"], np.append(columns["A"], columns["B"]), (3, 0.5))[1]


def compare_sharing(columns):
    x, y, groups = columns["x"], columns["y"], columns["group"].astype(int)

    def evaluate(x, tau, *values):
        return evaluate_decay(x, np.take(values, 2 * groups), tau, np.take(values, 2 * groups + 1))

    shared_rss = np.square(y - evaluate(x, *fit_curve(evaluate, x, y, [2, *[3, 1] * GROUP_COUNT])))
    separate_rss = 0
    for rows in groups == np.arange(GROUP_COUNT)[:, None]:
        values = fit_curve(evaluate_decay, x[rows], y[rows], DECAY_VALUES)
        separate_rss += np.square(y[rows] - evaluate_decay(x[rows], *values)).sum()
    dof = len(x) - 3 * GROUP_COUNT
    return (shared_rss.sum() / separate_rss - 1) * dof / (GROUP_COUNT - 1)


def fit_categories(columns):
    import statsmodels.api as sm

    codes = np.unique(columns["site"], return_inverse=True)[1]
    design = np.column_stack([columns["x"], np.eye(GROUP_COUNT)[codes]])
    return sm.OLS(columns["y"], design).fit().bse[0]


def run_bootstrap(columns):
    x, y, rng = columns["x"], columns["y"], np.random.default_rng(0)
    values = fit_curve(evaluate_decay, x, y, DECAY_VALUES)
    fitted = evaluate_decay(x, *values)
    samples = (fitted + rng.choice(y - fitted, len(y)) for _ in range(200))
    return np.std([fit_curve(evaluate_decay, x, sample, values)[1] for sample in samples])


def fit_spline(columns):
    """Above 1,000 rows the knots are fixed, as `make_smoothing_spline` takes far longer."""
    from scipy.interpolate import make_lsq_spline, make_smoothing_spline

    x, y = columns["x"], columns["y"]
    if len(x) <= 1000:
        return make_smoothing_spline(x, y)(5.0)
    return make_lsq_spline(x, y, np.r_[[x[0]] * 3, np.linspace(x[0], x[-1], 22), [x[-1]] * 3])(5.0)


def fit_loess(columns):
    from statsmodels.nonparametric.smoothers_lowess import lowess

    return np.interp(5.0, *lowess(columns["y"], columns["x"], 0.14, 0, 0.1, is_sorted=True).T)


def fit_gaussian_process(columns):
    """On at most 500 evenly spaced rows."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    rows = slice(None, None, max(len(columns["x"]) // 500, 1))
    kernel = 1.0 * kernels.RBF(3.0) + kernels.WhiteKernel(0.01)
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    return process.fit(columns["x"][rows, None], columns["y"][rows]).predict([[5.0]])[0]


if __name__ == "__main__":
    import polars as pl

    table = pl.read_csv(sys.argv[2])
    print(globals()[sys.argv[1]]({name: table[name].to_numpy() for name in table.columns}))

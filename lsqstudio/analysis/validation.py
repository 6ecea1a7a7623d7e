"""Out-of-sample error, by k-fold cross-validation or a hold-out set."""

from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import UndefinedStatisticError
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Curve, Data, Loss, Observations, Solution, solve, solve_problem
from lsqstudio.solver.cross_validation import assign_fold_labels
from lsqstudio.solver.data import MAX_MAGNITUDE
from lsqstudio.typing import Floats, Indices, Mask


class OutOfFoldResiduals(NamedTuple):
    """The residual of each row from a fit that excluded it.

    Attributes
    ----------
    data : Data
        The m rows that were evaluated.
    residuals : ndarray of shape (m,)
        y minus the prediction.
    """

    data: Data
    residuals: Floats

    def compute_rmse(self) -> float:
        """Compute the root mean squared residual, with the weights of the fit.

        Returns
        -------
        float
            In the units of y.
        """
        return float(np.sqrt(np.average(self.residuals**2, weights=self.data.effective_weight)))

    def compute_loss(self, loss: Loss) -> float:
        """Evaluate a loss on the residuals.

        Parameters
        ----------
        loss : Loss
            The loss, with its hyperparameters set.

        Returns
        -------
        float
            The weighted mean cost, or the largest for minimax.
        """
        observations = Observations.from_data(self.data)
        r = self.residuals / observations.sigma
        return float(loss.evaluate(r, observations, self.data.weight))


class HoldOutResult(NamedTuple):
    """The errors of a refit on a training set.

    Attributes
    ----------
    rows : ndarray of int, shape (m,)
        The test rows, as indices into the input arrays.
    training_rmse, test_rmse : float
        The weighted root mean squared residual on each set, in the units of y.
    solution : Solution
        The fit to the training rows.
    """

    rows: Indices
    training_rmse: float
    test_rmse: float
    solution: Solution


def compute_out_of_fold_residuals(solution: Solution) -> OutOfFoldResiduals:
    """Run seeded k-fold cross-validation. Automatic hyperparameters keep their fitted values."""
    problem, options = solution.problem, solution.problem.options
    if problem.is_correlated:
        raise UndefinedStatisticError("Cross-validation needs uncorrelated errors.")
    if len(problem.data) < 3:
        raise UndefinedStatisticError("Cross-validation needs at least 3 points.")
    data = problem.data
    folds = assign_fold_labels(len(data), options.folds, options.seed)
    residuals = np.empty(len(data))
    for fold in np.unique(folds):
        checkpoint()
        test_mask = folds == fold
        refit = solve_problem(problem.replace_fields(data=data.drop_rows(test_mask)), solution)
        residuals[test_mask] = _compute_test_residuals(refit.curve, data.drop_rows(~test_mask))
    return OutOfFoldResiduals(data, residuals)


def sample_test_mask(data: Data, fraction: float, seed: int) -> Mask:
    """Select a random `fraction` of the rows, and at least one."""
    if not 0 < fraction < 1:
        raise FitError(
            f"The fraction of rows to hold out must be between 0 and 1, not {fraction:g}."
        )
    test_count = max(1, round(fraction * len(data)))
    return np.random.default_rng(seed).permutation(len(data)) < test_count


def evaluate_hold_out(solution: Solution, test_mask: Mask) -> HoldOutResult:
    """Refit from scratch, so that the test rows do not affect automatic hyperparameters either."""
    data = solution.problem.data
    if test_mask.all() or not test_mask.any():
        quantifier = "Every" if test_mask.any() else "No"
        raise FitError(f"{quantifier} row is held out, so nothing is tested.")
    training_data, test_data = data.drop_rows(test_mask), data.drop_rows(~test_mask)
    refit = solve(training_data, solution.problem.options)
    training = OutOfFoldResiduals(training_data, refit.residuals)
    test = OutOfFoldResiduals(test_data, _compute_test_residuals(refit.curve, test_data))
    return HoldOutResult(test_data.row_indices, training.compute_rmse(), test.compute_rmse(), refit)


def _compute_test_residuals(curve: Curve, data: Data) -> Floats:
    residuals = data.y - curve.predict(data.x)
    if (is_invalid := ~(np.abs(residuals) < MAX_MAGNITUDE)).any():
        raise UndefinedStatisticError(
            f"Fitted without {data.format_rows(is_invalid)}, the curve has no finite value there."
        )
    return residuals

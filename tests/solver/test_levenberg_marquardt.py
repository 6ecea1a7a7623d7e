import numpy as np
import pytest

from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)


def compute_residuals(values):
    return np.column_stack([10 * (values[:, 1] - values[:, 0] ** 2), 1 - values[:, 0]])


class RosenbrockStrategy(StepStrategy):
    def __init__(self, starts):
        self.values = np.array(starts, dtype=float)
        self.costs = np.square(compute_residuals(self.values)).sum(axis=1)
        self.evaluation_counts = np.zeros(len(starts), dtype=int)

    def compute_jacobian(self):
        return np.array([[[-20 * first, 10], [-1, 0]] for first, _ in self.values])

    def get_column_norms(self):
        return np.linalg.norm(self.compute_jacobian(), axis=1)

    def compute_step(self, active, column_scales, damping):
        jacobian, residuals = (
            self.compute_jacobian()[active],
            compute_residuals(self.values)[active],
        )
        negative_gradient = -np.einsum("bnp,bn->bp", jacobian, residuals)
        damping_matrix = (damping[:, None] * column_scales**2)[:, None] * np.eye(2)
        hessian = jacobian.mT @ jacobian + damping_matrix
        step = np.linalg.solve(hessian, negative_gradient[..., None])[..., 0]
        return step, (step * negative_gradient).sum(axis=1)

    def evaluate_step(self, active, step):
        self.evaluation_counts[active] += 1
        values = self.values[active] + step
        costs = np.square(compute_residuals(values)).sum(axis=1)
        return (values, costs), costs

    def accept_trial(self, active, trial, is_accepted):
        moved = active[is_accepted]
        self.values[moved], self.costs[moved] = (array[is_accepted] for array in trial)


@pytest.mark.parametrize("poor_step_increase", [None, 4.0])
def test_each_problem_of_a_batch_converges_independently(poor_step_increase):
    strategy = RosenbrockStrategy([[-1.2, 1], [1, 1], [np.nan, 0], [3, -4]])
    schedule = DampingSchedule(1e-2, poor_step_increase=poor_step_increase, minimum=1e-12)
    result = minimize_levenberg_marquardt(strategy, schedule, 200, atol=1e-24)
    assert result.is_converged.tolist() == [True, True, False, True]
    assert strategy.values[result.is_converged] == pytest.approx(np.ones((3, 2)))
    assert strategy.evaluation_counts[1:3].tolist() == [1, 0]


def test_the_cost_never_increases_and_the_iteration_limit_is_not_convergence():
    strategy = RosenbrockStrategy([[-1.2, 1]])
    initial_cost = strategy.costs[0]
    result = minimize_levenberg_marquardt(strategy, DampingSchedule(1e-9), 2)
    assert strategy.costs[0] == initial_cost
    assert not result.is_converged[0]
    assert result.damping[0] == pytest.approx(64e-9)


@pytest.mark.parametrize("take_final_step", [False, True])
def test_the_final_step_is_evaluated_only_on_request(take_final_step):
    strategy = RosenbrockStrategy([[1, 1]])
    minimize_levenberg_marquardt(strategy, DampingSchedule(1), 9, take_final_step=take_final_step)
    assert strategy.evaluation_counts[0] == take_final_step


def test_the_schedule_follows_the_gain_ratio_in_every_block():
    schedule = DampingSchedule(1, decrease=0.1, increase=20, poor_step_increase=4)
    gain_ratios = np.array([0.9, 0.5, 0.1, -1])
    damping = schedule.update(np.ones((4, 2)), gain_ratios > 0, gain_ratios, np.ones(4))
    assert pytest.approx(np.array([[0.1, 1, 4, 20]] * 2)) == damping.T

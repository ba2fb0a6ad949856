"""Eliminating independent groups gives what one dense factorization does."""

import numpy as np
import pytest
from scipy import sparse

from bayestransport.regression.direct.elimination import Apart, Arrow, arrow_for


@pytest.mark.parametrize("met", [0, 1, 12])
@pytest.mark.parametrize("members", [1, 3])
def test_groups_that_meet_none_few_or_all_of_the_rest(members, met):
    rng, groups = np.random.default_rng(0), 12 + np.arange(5 * members).reshape(5, members)
    design = np.zeros((len(groups), 4, groups.max() + 1))
    for rows, own in zip(design, groups, strict=True):
        columns = np.r_[rng.permutation(12)[:met], own]
        rows[:, columns] = rng.normal(size=(4, len(columns)))
    design = np.vstack(design)
    diagonal, linear = rng.uniform(0.5, 2, (2, 3, design.shape[1]))
    arguments = np.array([[1.0], [2.0], [0.5]]), diagonal, linear
    matrices = [sparse.csr_array(design.T @ design)]
    apart, whole = (Arrow(matrices, each).solve(*arguments) for each in ([groups], []))
    np.testing.assert_allclose(apart.log_integral, whole.log_integral, rtol=1e-8)
    zeros = np.zeros((*linear.shape, 1))
    np.testing.assert_allclose(apart.at(zeros), whole.at(zeros), rtol=1e-8)


def test_two_sets_that_never_meet_are_solved_apart():
    rng, order = np.random.default_rng(0), np.random.default_rng(1).permutation(80)
    halves = [own.T @ own for own in rng.normal(size=(2, 50, 40))]
    matrices = [sparse.block_diag(list(map(sparse.csr_array, halves)), "csr")[order][:, order]]
    groups = [np.argsort(order)[[[0, 1], [40, 41]]]]
    diagonal, linear = rng.uniform(0.5, 2, (2, 1, 80))
    arguments, scores = (np.ones((1, 1)), diagonal, linear), rng.normal(size=(1, 80, 3))
    arrow = arrow_for(matrices, groups)
    assert isinstance(arrow, Apart)
    apart, whole = arrow.solve(*arguments), Arrow(matrices, groups).solve(*arguments)
    np.testing.assert_allclose(apart.log_integral, whole.log_integral)
    np.testing.assert_allclose(apart.at(scores), whole.at(scores))

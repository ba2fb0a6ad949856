import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from bayestransport.regression.direct.approximation import Approximation


@pytest.mark.parametrize("layout", ["nested", "crossed"])
def test_elimination_by_groups_is_the_dense_solution(layout):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "a": rng.integers(18, size=900),
            "b": rng.integers(20, size=900),
            "arm": rng.integers(3, size=900),
        }
    )
    rows = rows.assign(ward=rows["b"] % 3, x=rng.normal(size=900), y=rng.normal(size=900))
    roles, terms = (
        ({"study": "a", "cluster": "ward"}, {})
        if layout == "nested"
        else ({}, {"subgroups": ["a", "b"]})
    )
    trial = bt.Trial(rows, outcome="y", treatment="arm", control=0, **roles)
    approximation = Approximation(bt.Model(trial, prognostic="x", **terms))
    arrow, matrices = (
        approximation.arrow,
        [piece.information.toarray() for piece in approximation.pieces],
    )
    assert any(batch.neighbours is not None for batch in arrow.batches) == (layout == "crossed")
    weights, diagonal, linear = (
        rng.uniform(0.5, 2, (1, 3)),
        rng.uniform(1, 9, (1, arrow.size)),
        rng.normal(size=(1, arrow.size)),
    )
    precision = np.tensordot(weights[0], matrices, 1) + np.diag(diagonal[0])
    solution = arrow.solve(weights, diagonal, linear, np.eye(arrow.size, arrow.size + 1)[None])
    mean, root = (
        solution.coefficients[0, :, -1],
        solution.coefficients[0, :, :-1] - solution.coefficients[0, :, -1:],
    )
    np.testing.assert_allclose(precision @ mean, linear[0], atol=1e-8)
    np.testing.assert_allclose(root.T @ precision @ root, np.eye(arrow.size), atol=1e-8)
    assert solution.log_integral[0] == pytest.approx(
        (linear[0] @ mean - np.linalg.slogdet(precision)[1]) / 2
    )

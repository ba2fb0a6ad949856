import pytest
from scipy import stats

from bayestransport.regression.structure.chance import chi_squared_tail


@pytest.mark.parametrize("freedom", [1, 3, 20, 500])
@pytest.mark.parametrize("tail", [0.05, 0.01, 0.001])
def test_the_approximation_is_close_enough_to_set_a_threshold(freedom, tail):
    assert chi_squared_tail(stats.chi2.isf(tail, freedom), freedom) == pytest.approx(tail, rel=0.2)

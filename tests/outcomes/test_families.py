import numpy as np
import pytest
from scipy import integrate, stats

from bayestransport.core.arrays import NUMPY
from bayestransport.outcomes import all_families
from bayestransport.outcomes.links import LINKS

CASES = [
    (f, LINKS[link]) for f in all_families().values() for link in f.links if f.name != "survival"
]
GIVEN = {"sigma": 1.3, "shape": 2.5, "tail": 4.0}
each_case = pytest.mark.parametrize(("family", "link"), CASES, ids=lambda item: item.name)


def outcomes(family, link):
    eta = np.linspace(-2, 1.5, 40)
    distribution = family.scipy(stats, link.inverse(NUMPY, eta), GIVEN)
    return eta, distribution.rvs(40, random_state=0).astype(float), distribution


@each_case
def test_the_kernel_is_the_log_density_of_pymc_and_scipy(family, link):
    import pymc as pm

    eta, y, distribution = outcomes(family, link)
    ours = family.kernel(NUMPY, link, eta, y, GIVEN) + family.constant(y)
    np.testing.assert_allclose(
        ours, distribution.logpmf(y) if family.discrete else distribution.logpdf(y)
    )
    name, parameters = family.pymc(link.inverse(NUMPY, eta), GIVEN)
    np.testing.assert_allclose(
        ours, pm.logp(getattr(pm, name).dist(**parameters), y).eval(mode="FAST_COMPILE"), rtol=1e-6
    )


@each_case
def test_the_score_and_the_variance(family, link):
    eta, y, distribution = outcomes(family, link)
    up, down = (family.kernel(NUMPY, link, eta + step, y, GIVEN) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(
        family.score_and_weight(link, eta, y, GIVEN)[0], (up - down) / 2e-6, atol=1e-6
    )
    np.testing.assert_allclose(family.variance(distribution.mean(), GIVEN), distribution.var())


@pytest.mark.parametrize("link", LINKS.values(), ids=lambda link: link.name)
@pytest.mark.parametrize("sd", [0.1, 0.8, 2.5])
def test_averaging_over_clusters_is_the_integral(link, sd):
    for eta in (-3.0, 0.4):
        exact = integrate.quad(
            lambda z, eta=eta: link.inverse(NUMPY, eta + sd * z) * stats.norm.pdf(z), -12, 12
        )[0]
        assert link.averaged(NUMPY, np.array(eta), np.array(sd)) == pytest.approx(exact, rel=3e-3)

import numpy as np

from bayestransport.effects.quantities.interpolation import Lattice


def survival(eta):
    return np.exp(-np.exp(eta))


def test_a_lattice_gives_values_and_sums_at_the_points():
    rng = np.random.default_rng(0)
    eta, weights = rng.normal([[-9], [0], [2]], 1.5, (3, 900)), rng.normal(1, 1, (3, 900)) / 900
    lattice = Lattice.under(eta)
    at_nodes = survival(lattice.nodes)
    np.testing.assert_allclose(lattice.interpolate(at_nodes), survival(eta), atol=1e-5)
    sums = np.vecdot(lattice.gather(weights), at_nodes)
    np.testing.assert_allclose(sums, np.vecdot(weights, survival(eta)), atol=1e-5)


def test_few_or_far_flung_points_get_no_lattice():
    assert Lattice.under(np.zeros((2, 5))) is None
    assert Lattice.under(np.linspace(0, 1e9, 900)[None]) is None

"""`from_bambi`. One test samples; the others give Bambi a posterior whose answers are known."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import bayestransport as bt

DRAWS = 600
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.uniform(1, 3, 480), "code": rng.integers(1, 4, 480)})
ROWS["arm"], ROWS["site"] = np.tile(["usual", "new"], 240), np.repeat(list("DCBA"), 120)
ROWS["years"] = rng.uniform(1, 2, 480)
ROWS["y"] = 0.5 * ROWS.x + (ROWS.arm == "new") * 0.4 * ROWS.x + rng.normal(size=480)
ROWS["cured"] = np.where(ROWS.y > 1.4, "yes", "no")
ROWS["k"], ROWS["cost"] = rng.poisson(ROWS.years), np.exp(ROWS.y)
THERE = pd.DataFrame({"x": [1.5, 2.0, 2.5], "code": [1, 3, 3], "share": [0.2, 0.3, 0.5]})


def made_up(model):
    """Draws of every variable that a fit would hold."""
    model.build()
    joint, rng, found = model.backend.model, np.random.default_rng(1), {}
    for name in (v.name for v in (*joint.free_RVs, *joint.deterministics)):
        dims = joint.named_vars_to_dims.get(name, ())
        if "__obs__" not in dims:
            shape = [len(joint.coords[dim]) for dim in dims]
            values = rng.uniform(0.3, 0.6, shape) + 0.03 * rng.normal(size=(2, DRAWS // 2, *shape))
            coords = {dim: list(joint.coords[dim]) for dim in dims}
            coords |= {"chain": [0, 1], "draw": np.arange(DRAWS // 2)}
            found[name] = xr.DataArray(values, coords, ("chain", "draw", *dims))
    return xr.DataTree.from_dict({"posterior": xr.Dataset(found)})


def flat(idata, name):
    values = idata["posterior"][name].to_numpy()
    return values.reshape(DRAWS, *values.shape[2:])


def by_bambi(model, idata, rows, **options):
    """Its own parameters at the rows, each as arms by draws by rows."""
    both = pd.concat([rows.assign(arm=arm) for arm in ("usual", "new")], ignore_index=True)
    found = model.predict(idata, data=both, inplace=False, **options)
    own = (n for n in found["posterior"].data_vars if "__obs__" in found["posterior"][n].dims)
    return {n: np.array(np.split(flat(found, n), 2, axis=1)) for n in own}


def transported(model, idata, rows=THERE, **options):
    fit = bt.from_bambi(model, idata, treatment="arm", control="usual", **options)
    return bt.transport(fit, bt.Target.from_shares(rows, share="share"))


def assert_means(result, by_row, atol=1e-9):
    found = result.arm_means(uncertainty="statistical")
    np.testing.assert_allclose(found, (by_row @ THERE.share.to_numpy()).T, atol=atol)


@pytest.mark.parametrize(
    ("formula", "options", "mean"),
    [
        ("y ~ arm * (scale(x) + C(code)) + bs(x, df=4)", {}, lambda p, _: p["mu"]),
        (
            "cured['yes'] ~ arm * np.log(x)",
            {"family": "bernoulli", "link": "probit"},
            lambda p, _: p["p"],
        ),
        ("p(k, 9) ~ arm + x", {"family": "binomial"}, lambda p, _: p["p"]),
        ("k ~ arm * x + offset(np.log(years))", {"family": "poisson"}, lambda p, _: p["mu"]),
        ("cost ~ arm + x", {"family": "gamma"}, lambda p, _: p["mu"]),
        (
            bmb.Formula("cost ~ arm + x", "sigma ~ 0 + arm"),
            {"family": "lognormal"},
            lambda p, _: np.exp(p["mu"] + p["sigma"] ** 2 / 2),
        ),
        (
            "k ~ arm + x",
            {"family": "zero_inflated_poisson"},
            lambda p, idata: p["mu"] * flat(idata, "psi")[:, None],
        ),
    ],
)
def test_families_links_and_transforms(formula, options, mean):
    model = bmb.Model(formula, ROWS, **options)
    idata = made_up(model)
    wanted = mean(by_bambi(model, idata, THERE.assign(years=1.0)), idata)
    assert_means(transported(model, idata), wanted)


@pytest.fixture(scope="module")
def grouped():
    model = bmb.Model("cured['yes'] ~ arm + x + (1 + arm | site)", ROWS, family="bernoulli")
    return model, made_up(model)


def test_a_group_that_the_target_has_is_a_covariate(grouped):
    rows = THERE.assign(site=["A", "D", "B"])
    result = transported(*grouped, rows)
    assert_means(result, by_bambi(*grouped, rows)["p"])
    assert "effect, added" in [component.name for component in result.estimand.delta]
    assert_means(transported(*grouped, rows, study="site"), by_bambi(*grouped, rows)["p"])


def test_groups_with_their_own_effects_are_studies(grouped, tmp_path):
    result = transported(*grouped)
    assert_means(result, by_bambi(*grouped, THERE, include_group_specific=False)["p"])
    delta = result.idata["posterior"]["delta"]
    for component, name in (("effect", "arm|site_sigma"), ("baseline", "1|site_sigma")):
        found = float(delta.sel(component=f"{component} of a new study", arm="usual").std())
        assert found == pytest.approx(flat(grouped[1], name).mean(), rel=4 / np.sqrt(2 * DRAWS))
    own = by_bambi(*grouped, ROWS)["p"].mean(axis=2).T
    np.testing.assert_allclose(result.arm_means("trial"), own, atol=1e-9)
    result.save(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(bt.load(tmp_path / "result.nc").summary(), result.summary())


def test_clusters_are_averaged_over(grouped):
    model, idata = grouped
    risk = by_bambi(model, idata, THERE, include_group_specific=False)["p"]
    # Bambi's reference level is "new", so the slope is the control's.
    variance = flat(idata, "1|site_sigma") ** 2 + np.outer(
        [1, 0], flat(idata, "arm|site_sigma") ** 2
    )
    z = np.linspace(-7, 7, 141)
    eta = np.log(risk / (1 - risk))[..., None] + np.sqrt(variance)[..., None, None] * z
    wanted = np.average(expit(eta), axis=-1, weights=np.exp(-(z**2) / 2))
    assert_means(transported(model, idata, cluster="site"), wanted, atol=1e-5)


def test_refusals(grouped):
    with pytest.raises(bt.BayesTransportError, match="'x'"):
        transported(*grouped, diagram="S -> code -> cured; arm -> x -> cured")
    with pytest.raises(bt.BayesTransportError, match="only groups a term"):
        transported(*grouped, study="x")
    with pytest.raises(bt.BayesTransportError, match="in no term"):
        bt.from_bambi(*grouped, treatment="code")
    other = bmb.Model("y ~ arm + I(x - np.mean(x))", ROWS)
    with pytest.raises(bt.BayesTransportError, match="no draws of"):
        transported(other, grouped[1])
    with pytest.raises(bt.BayesTransportError, match="different draws for the same row"):
        transported(other, made_up(other))


def test_the_same_model_by_us_and_by_bambi_gives_the_same_answer():
    model = bmb.Model("y ~ arm * x", ROWS)
    idata = model.fit(draws=1000, chains=2, random_seed=1, progressbar=False)
    trial = bt.Trial(ROWS, outcome="y", treatment="arm", control="usual")
    priors = bt.Priors(modifiers=bt.Prior("Normal", sigma=10))
    ours = bt.fit(bt.Model(trial, modifiers="x", flexible=False, priors=priors), seed=1)
    ours = bt.transport(ours, bt.Target.from_shares(THERE, share="share"))
    theirs = transported(model, idata)
    for uncertainty in ("statistical", "total"):
        a, b = (r.effect(uncertainty=uncertainty) for r in (ours, theirs))
        error = float(a.std()) * np.sqrt(1 / 4000 + 1 / min(theirs.fit.diagnostics.ess_bulk, 2000))
        assert float(b.mean()) == pytest.approx(float(a.mean()), abs=4 * error)
        assert float(b.std()) == pytest.approx(float(a.std()), abs=4 * error)

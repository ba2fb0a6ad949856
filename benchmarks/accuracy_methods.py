"""Ways to estimate a case's effect in its target. Each gives an estimate and a 95% interval.

The target's rows are taken as known, as the truth takes them. In a real design the interval is
widened by the truth's own standard error.
"""

import numpy as np
from accuracy_designs import difference
from held_out import regress
from scipy.special import expit

import bayestransport as bt

Z = 1.959964


def from_draws(draws, case, rng):
    noisy = np.tile(draws, 8) + rng.normal(0, case.se, 8 * len(draws)) if case.se else draws
    return draws.mean(), *np.quantile(noisy, [0.025, 0.975], method="weibull")


def from_se(estimate, se, case):
    half = Z * np.hypot(se, case.se)
    return estimate, estimate - half, estimate + half


def package(case, rng, *, flexible):
    trial = bt.Trial(case.trial, outcome="y", treatment="arm", control=0, family=case.family)
    varying = [name for name in case.target if case.trial[name].nunique() > 1]
    model = bt.Model(trial, modifiers=varying, flexible=flexible)
    fit = bt.fit(model, seed=int(rng.integers(2**31)), draws=250, progress=False)
    cells = case.target.value_counts(normalize=True).reset_index()
    target = bt.Target.from_shares(cells, share="proportion")
    result = bt.transport(fit, target, unmeasured=None, unsupported="extrapolate")
    return from_draws(result.effect(uncertainty="statistical").to_numpy().ravel(), case, rng)


def untransported(case, rng):
    return from_se(*difference(case.trial), case)


def standardized(case):
    """A constant and the covariates, in the trial and in the target."""
    x = case.trial[list(case.target)]
    return [
        np.column_stack([np.ones(len(rows)), (rows - x.mean()) / x.std().replace(0, np.inf)])
        for rows in (x, case.target)
    ]


def fitted(case, x, y, elsewhere):
    """A regression's means and their slopes, at its own rows and at others."""
    slopes = regress(x, y, case.family)
    if case.family == "gaussian":
        return [(rows @ slopes, np.ones(len(rows))) for rows in (x, elsewhere)]
    return [(p, p * (1 - p)) for p in (expit(x @ slopes), expit(elsewhere @ slopes))]


def standardize(case, x, y, targets):
    """A regression's mean over `targets[1]` less that over `targets[0]`, and its HC2 variance."""
    (mean, slope), (there, slope_there) = fitted(case, x, y, np.vstack(targets))
    sign = np.repeat([-1, 1], list(map(len, targets))) / len(targets[1])
    solved = x @ np.linalg.pinv((x.T * slope) @ x, hermitian=True)
    leverage = np.minimum((solved * x).sum(axis=1) * slope, 0.99)
    influence = solved @ ((sign * slope_there) @ np.vstack(targets)) * (y - mean)
    return sign @ there, (influence**2 / (1 - leverage)).sum()


def least_squares(case, rng):
    """A linear or logistic regression in each arm."""
    (x, target), y, arm = standardized(case), case.trial.y.to_numpy(), case.trial.arm.to_numpy()
    control, treated = (
        standardize(case, x[arm == k], y[arm == k], [target[:0], target]) for k in (0, 1)
    )
    return from_se(treated[0] - control[0], np.sqrt(treated[1] + control[1]), case)


def doubly_robust(case, rng):
    """The same regressions, plus their residuals under normalized inverse odds of participation."""
    (x, target), y, arm = standardized(case), case.trial.y.to_numpy(), case.trial.arm.to_numpy()
    is_target = np.repeat([0, 1], [len(x), len(target)])
    odds = np.exp(x @ regress(np.vstack([x, target]), is_target, "binomial"))
    means, variance = [], 0.0
    for own in (arm == 0, arm == 1):
        (mean, _), (there, _) = fitted(case, x[own], y[own], target)
        weights, residuals = odds[own] / odds[own].sum(), y[own] - mean
        means.append(there.mean() + weights @ residuals)
        variance += weights**2 @ residuals**2 * own.sum() / max(own.sum() - x.shape[1], 1)
    return from_se(means[1] - means[0], np.sqrt(variance), case)


def oracle(case, rng):
    """A regression on the true risk and the true modifiers."""
    if case.world is None:
        return np.nan, np.nan, np.nan

    def design(rows, arm):
        x = rows[list(case.target)].to_numpy()
        one, arm = np.ones(len(x)), np.broadcast_to(arm, len(x))[:, None]
        return np.column_stack([one, case.world.risk(x), arm, arm * case.world.modifiers(x)])

    x, targets = design(case.trial, case.trial.arm), [design(case.target, k) for k in (0, 1)]
    estimate, variance = standardize(case, x, case.trial.y.to_numpy(), targets)
    return from_se(estimate, np.sqrt(variance), case)


def forest(case, rng):
    """stochtree's Bayesian causal forest at its defaults, told the share who were treated."""
    from stochtree import BCFModel

    # It needs arrays that it may write to.
    tables = case.trial[list(case.target)], case.trial.arm, case.trial.y, case.target
    (x, arm, y, target), model = (np.array(table, dtype=float) for table in tables), BCFModel()
    model.sample(
        X_train=x,
        Z_train=arm,
        y_train=y,
        propensity_train=np.full(len(x), arm.mean()),
        X_test=target,
        Z_test=np.ones(len(target)),
        propensity_test=np.full(len(target), arm.mean()),
        general_params={"random_seed": int(rng.integers(2**31))},
    )
    return from_draws(model.tau_hat_test.mean(axis=0), case, rng)


METHODS = {
    "default": lambda case, rng: package(case, rng, flexible=True),
    "linear": lambda case, rng: package(case, rng, flexible=False),
    "untransported": untransported,
    "least squares": least_squares,
    "doubly robust": doubly_robust,
    "oracle": oracle,
    "forest": forest,
}

"""The trial's own means and delta's parts wait until they are read, and are then the same."""

import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest

import bayestransport as bt
from bayestransport.effects import intervals
from tests.checks import fitted
from tests.harbor import harbor_trial, ridge


@pytest.fixture
def fit():
    return fitted(harbor_trial(), modifiers="prep", draws=250)


def test_the_targets_effect_does_not_sum_over_the_trial(fit, monkeypatch):
    calls, means = [], intervals.trial_means
    monkeypatch.setattr(intervals, "trial_means", lambda own: calls.append(own) or means(own))
    results = [bt.transport(fit, ridge()) for _ in range(2)]
    results[0].effect()
    assert not calls
    pd.testing.assert_frame_equal(*(result.summary() for result in results))
    assert len(calls) == 1


def test_a_result_that_was_never_read_survives_pickling(fit):
    result = bt.transport(fit, ridge())
    copy = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(copy.summary(), result.summary())


@pytest.mark.filterwarnings("ignore:The source has too few outcomes")
def test_a_function_that_changes_later_does_not_change_the_trials_row(fit):
    limit = [55]
    capped = bt.Expected(lambda y: np.minimum(y, limit[0]))
    first = bt.transport(fit, ridge(), quantity=capped).summary()
    unread = bt.transport(fit, ridge(), quantity=capped)
    limit[0] = 100
    pd.testing.assert_frame_equal(unread.summary(), first)


def test_the_trials_points_do_not_keep_a_fit_alive():
    fit = fitted(harbor_trial(), modifiers="prep", draws=250)
    bt.transport(fit, ridge()).summary()
    held = weakref.ref(fit)
    del fit
    gc.collect()
    assert held() is None

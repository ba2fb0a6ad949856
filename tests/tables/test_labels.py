import numpy as np
import pandas as pd
import pytest

from bayestransport.core.errors import BayesTransportError, BayesTransportWarning
from bayestransport.tables.labels import BLANK, UNSEEN, encode, find_label, label_key, levels_of

pytestmark = pytest.mark.filterwarnings("error::bayestransport.core.errors.BayesTransportWarning")


@pytest.mark.parametrize(
    "spellings",
    [
        [1, 1.0, "1", " 1.0", True, "TRUE", np.int8(1), np.True_],
        ["Usual care", " usual  CARE\u00a0"],
        ["Z\u00fcrich", "Zu\u0308rich"],
        ["18-24", "18\u201324"],
        [0.1, np.float32(0.1), float(np.float32(0.1)), "0.1"],
        [None, np.nan, pd.NA, "", "  "],
    ],
)
def test_spellings_share_a_key(spellings):
    assert len({label_key(spelling) for spelling in spellings}) == 1


def test_different_labels_keep_different_keys():
    labels = ["01", "1", "None", "", "1.1", "1.10", 2**53, 2**53 + 1, "M", "male"]
    assert len({label_key(label) for label in labels}) == len(labels)


def test_levels_are_plain_sorted_and_without_blanks():
    levels = levels_of(pd.Series([10.0, np.nan, 2.0, 2.5]))
    assert levels == (2, 2.5, 10)
    assert [type(level) for level in levels] == [int, float, int]
    assert levels_of(pd.Series(["b ", None, " ", "None", "b", "a"])) == ("a", "b", "None")
    assert levels_of(pd.Series([None, None])) == ()


def test_a_categorical_keeps_its_order_and_case():
    series = pd.Series(pd.Categorical(["a", "A", "z"], categories=["z", "unused", "a", "A"]))
    assert levels_of(series) == ("z", "a", "A")
    assert encode(series, levels_of(series)).tolist() == [1, 2, 0]
    assert encode(series, ("A", "Z")).tolist() == [UNSEEN, 0, 1]


def test_case_variants_merge_aloud_whatever_the_row_order():
    series = pd.Series(["male", "Male", "Male", "female", "FEMALE"], name="sex")
    for seed in range(5):
        with pytest.warns(BayesTransportWarning, match="'sex'.*Categorical"):
            assert levels_of(series.sample(frac=1, random_state=seed)) == ("FEMALE", "Male")
    assert encode(series, ("FEMALE", "Male")).tolist() == [1, 1, 1, 0, 0]


def test_genotypes_never_merge():
    series = pd.Series(["aa", "AA", "Aa"])
    assert levels_of(series) == ("AA", "Aa", "aa")
    assert encode(series, ("AA", "Aa")).tolist() == [UNSEEN, 0, 1]
    assert encode(pd.Series(["aa"]), ("AA",)).tolist() == [UNSEEN]


def test_padded_ids_match_numbers_only_where_nothing_collides():
    assert encode(pd.Series([2, 1]), ("01", "02")).tolist() == [1, 0]
    assert encode(pd.Series(["01", "1"]), (1,)).tolist() == [UNSEEN, 0]
    assert encode(pd.Series(["01", "001"]), (1,)).tolist() == [UNSEEN, UNSEEN]
    assert encode(pd.Series([1]), ("01", "001")).tolist() == [UNSEEN]
    assert encode(pd.Series(["1.10"]), ("1.1", "1.2")).tolist() == [UNSEEN]


def test_blanks_and_unseen_labels_are_told_apart():
    series = pd.Series(["B ", None, "", "c", "a"])
    assert encode(series, ("a", "b")).tolist() == [1, BLANK, BLANK, UNSEEN, 0]


def test_na_as_a_label_is_flagged_unless_it_is_a_region():
    assert levels_of(pd.Series(["NA", "EU"])) == ("EU", "NA")
    with pytest.warns(BayesTransportWarning, match="'NA', which counts as a label"):
        levels_of(pd.Series(["NA", "ADT", "PBO"]))


def test_find_label():
    assert find_label("5%", (0, 0.05), argument="control") == 1
    assert find_label(0, (False, True), argument="control") == 0
    with pytest.raises(BayesTransportError, match=r"control='usul'.*Did you mean 'usual'"):
        find_label("usul", ("new", "usual"), argument="control")

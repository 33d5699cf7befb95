import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coinassay.cv import CombinatorialPurgedCV, CvSettings, PurgedKFold, WalkForward, paths
from coinassay.errors import InputError


def test_the_embargo_leaves_the_middle_groups_to_train():
    splits = CombinatorialPurgedCV(5, 2, purge_bars=1, embargo_bars=2).splits(range(100, 200))
    assert len(splits) == 10
    assert splits[3].validation == (range(100, 120), range(180, 200))
    assert splits[3].train == (range(123, 179),)


def test_touching_validation_groups_stay_separate_episodes():
    split = CombinatorialPurgedCV(5, 2, purge_bars=1, embargo_bars=2).splits(range(100))[4]
    assert split.validation == (range(20, 40), range(40, 60))
    assert split.train == (range(19), range(63, 100))


def test_paths_of_six_groups_are_the_published_ones():
    assert (paths(CombinatorialPurgedCV(6, 2).splits(range(60))) + 1).tolist() == [
        [1, 1, 2, 3, 4, 5],
        [2, 6, 6, 7, 8, 9],
        [3, 7, 10, 10, 11, 12],
        [4, 8, 11, 13, 13, 14],
        [5, 9, 12, 14, 15, 15],
    ]


def test_kfold_validates_each_group_once():
    splits = PurgedKFold(3, purge_bars=1, embargo_bars=1).splits(range(31))
    assert [(split.train, split.validation) for split in splits] == [
        ((range(12, 31),), (range(10),)),
        ((range(9), range(22, 31)), (range(10, 20),)),
        ((range(19),), (range(20, 31),)),
    ]
    assert paths(splits).tolist() == [[0, 1, 2]]


def test_walk_forward_trains_only_on_the_past():
    splits = WalkForward(5, 2, purge_bars=3, embargo_bars=500).splits(range(100))
    assert [(split.train, split.validation) for split in splits] == [
        ((range(57),), (range(60, 80),)),
        ((range(77),), (range(80, 100),)),
    ]


def test_splits_and_paths_equal_skfolios():
    oracle = pytest.importorskip("skfolio.model_selection").CombinatorialPurgedCV
    generator = np.random.default_rng(0)
    for _ in range(100):
        groups = int(generator.integers(3, 8))
        chosen = int(generator.integers(2, groups))
        purge, embargo = map(int, generator.integers(0, 6, 2))
        x = np.zeros((generator.integers(150, 300), 1))
        ours = CombinatorialPurgedCV(groups, chosen, purge_bars=purge, embargo_bars=embargo)
        theirs = oracle(groups, chosen, purged_size=purge, embargo_size=embargo)
        splits = ours.splits(range(len(x)))
        for split, (train, tests) in zip(splits, theirs.split(x), strict=True):
            assert split.train_rows.tolist() == train.tolist()
            assert [list(rows) for rows in split.validation] == [rows.tolist() for rows in tests]
        assert paths(splits).T.tolist() == theirs.recombined_paths.tolist()


@pytest.mark.parametrize("splitter", [CombinatorialPurgedCV(), PurgedKFold(), WalkForward(5, 3)])
def test_scikit_learn_takes_a_splitter_as_cv(splitter):
    selection = pytest.importorskip("sklearn.model_selection")
    model = pytest.importorskip("sklearn.linear_model").LinearRegression()
    x = np.random.default_rng(0).normal(size=(100, 2))
    search = selection.GridSearchCV(model, {"positive": [True, False]}, cv=splitter)
    search.fit(x, x @ [1.0, -2.0])
    assert search.n_splits_ == splitter.get_n_splits()
    assert search.best_score_ == pytest.approx(1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    method=st.sampled_from(["cpcv", "kfold", "walk_forward"]),
    groups=st.integers(3, 7),
    purge=st.integers(0, 5),
    embargo=st.integers(0, 9),
    spare=st.integers(0, 40),
)
def test_no_training_row_lies_in_a_purge_or_an_embargo(method, groups, purge, embargo, spare):
    cv = CvSettings(method=method, groups=groups)
    rows = range(7, 7 + cv.splitter(purge, embargo).min_rows + spare)
    for split in cv.splits(rows, purge, embargo):
        assert min(map(len, split.train)) >= 2
        assert set(split.train_rows) <= set(rows)
        for group in split.validation:
            assert len(group) == len(rows) // groups
            assert set(split.train_rows).isdisjoint(
                range(group.start - purge, group.stop + purge + embargo)
            )


def test_a_purge_that_is_set_to_zero_beats_the_default():
    splitter = CvSettings(purge_bars=0).splitter(purge_bars=12, embargo_bars=63)
    assert (splitter.purge_bars, splitter.embargo_bars) == (0, 63)


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match=r"99 bars are too few .* need 100"):
        CvSettings().splits(range(99), purge_bars=4, embargo_bars=10)
    with pytest.raises(InputError, match="5 of 5 groups"):
        CombinatorialPurgedCV(5, 5)
    with pytest.raises(InputError, match="negative"):
        PurgedKFold(purge_bars=-1)
    with pytest.raises(ValueError, match="limit of 1,000"):
        CvSettings(groups=60, validation_groups=30)

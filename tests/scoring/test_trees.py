import lightgbm
import numpy as np
import pytest

from kgrec_dpao.scoring.trees import Forest


@pytest.mark.parametrize(
    ("leaves", "learns_gaps", "fewest"),
    [(15, False, 5), (40, True, 5), (2, True, 5), (8, False, 900)],
)
def test_the_masks_give_lightgbms_own_scores(leaves, learns_gaps, fewest):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1100, 5)).astype(np.float32)
    rows[:, 1], labels = rows[:, 1].round(), np.sin(rows).sum(1) + rows[:, 0] * rows[:, 2]
    rows[::7, 2] = np.nan if learns_gaps else 0
    settings = {"num_leaves": leaves, "min_data_in_leaf": fewest, "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows, labels), 30)
    splits = booster.trees_to_dataframe()["threshold"].dropna().to_numpy(float).clip(-1e30, 1e30)
    edges = np.tile([*splits, np.nan, np.inf, -np.inf, 0], (5, 1)).T.astype(np.float32)
    rows = np.vstack([rows, edges])
    forest = Forest(booster.model_to_string())
    assert forest.names == booster.feature_name()
    assert forest.predict(rows) == pytest.approx(booster.predict(rows), abs=1e-12)

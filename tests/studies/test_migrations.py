"""What an earlier release's study stored, and may not be shown or reused."""

from pathlib import Path

import pytest

from kgrec_dpao.reports.summaries import JobResult
from kgrec_dpao.storage import json_array, write_arrays
from kgrec_dpao.studies.migrations import migrated_results
from kgrec_dpao.studies.study import STUDY_FORMAT, Study


def test_a_depth_study_loses_the_validation_scores_that_were_fitted():
    arms = [{"name": "depth-1"}, {"name": "dpao", "readout_check": {}}, {"name": "learned"}]
    old = {"study": "depth-study", "verdict_version": 2, "verdict": ["Use 1 hop."]}
    found = migrated_results(old | {"arms": [arm | {"valid": 0.3} for arm in arms]})
    assert [arm.get("valid") for arm in found["arms"]] == [0.3, 0.3, None]


@pytest.mark.parametrize(("kind", "is_reused"), [("compare", True), ("depth-study", False)])
def test_only_a_depth_study_trains_its_old_jobs_again(kind, is_reused):
    folder = Path("study")
    with STUDY_FORMAT.writing(folder, {"question": {}}, False):
        pass
    (folder / "jobs/arm").mkdir(parents=True)
    write_arrays(folder / "jobs/arm/seed-0.npz", {"json": json_array({"valid": 0.4})})
    study = Study(folder, kind, None, None, STUDY_FORMAT.file_list(folder))
    assert (study.stored("arm/seed-0") is not None) == is_reused
    study.store("arm/seed-1", JobResult({"valid": 0.3}, {}))
    assert study.stored("arm/seed-1") == ({"valid": 0.3}, {})

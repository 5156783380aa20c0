"""Stored arrays that are mapped into memory."""

import mmap
import sys

import numpy as np
import pytest

import kgrec_dpao as kg
from kgrec_dpao.errors import DataError
from kgrec_dpao.storage import arrays, read_arrays, write_arrays
from kgrec_dpao.testing.graphs import two_tastes

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="nothing is mapped there")
ARRAYS = {
    "pairs": np.arange(600, dtype=np.int32).reshape(-1, 2),
    "größe": np.arange(99.0),
    "times": np.arange(50).astype("datetime64[s]"),
    "by column": np.asfortranarray(np.eye(3, 9)),
    "empty": np.zeros((0, 3)),
    "text": np.array("kind"),
}


@pytest.fixture(autouse=True)
def every_array_is_large(monkeypatch):
    monkeypatch.setattr(arrays, "_WORTH_MAPPING", 200)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", array), mmap.mmap)


@pytest.mark.parametrize("write", [write_arrays, np.savez, np.savez_compressed])
def test_every_kind_of_file_reads_back_equal(write, tmp_path):
    path = tmp_path / "arrays.npz"
    write(path, ARRAYS) if write is write_arrays else write(path, **ARRAYS)
    for found in (read_arrays(path), read_arrays(path, mapped=True), dict(np.load(path))):
        assert list(found) == list(ARRAYS)
        for name, array in ARRAYS.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


def test_large_arrays_are_mapped_and_writing_to_them_changes_no_file(tmp_path):
    write_arrays(path := tmp_path / "arrays.npz", ARRAYS)
    found = read_arrays(path, mapped=True)
    assert [name for name in found if is_mapped(found[name])] == ["pairs", "größe", "times"]
    found["pairs"][:] = 0
    assert read_arrays(path)["pairs"].any()


def test_a_mapped_graph_trains_outlives_its_files_and_is_still_checked(tmp_path):
    two_tastes().save(folder := tmp_path / "shop")
    ckg = kg.load_ckg(folder)
    two_tastes(seed=1).save(folder, force=True)
    assert is_mapped(ckg.train)
    found, expected = (kg.train(own, "kgin", epochs=1).recommend() for own in (ckg, two_tastes()))
    assert found.equals(expected)

    content = (folder / "arrays.npz").read_bytes()
    first_pairs = two_tastes(seed=1).train[:9].tobytes()
    (folder / "arrays.npz").write_bytes(content.replace(first_pairs, bytes(len(first_pairs))))
    with pytest.raises(DataError):
        kg.load_ckg(folder)

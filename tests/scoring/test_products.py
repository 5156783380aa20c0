import numpy as np
import pytest
from scipy import sparse

from kgrec_dpao.scoring import products


@pytest.mark.parametrize("terms_at_once", [1, 20, 10**6])
@pytest.mark.parametrize(("n_rows", "density"), [(0, 0.3), (9, 0), (9, 0.1), (9, 1)])
def test_a_sparse_product_is_the_dense_one(n_rows, density, terms_at_once, monkeypatch):
    monkeypatch.setattr(products, "_TERMS_AT_ONCE", terms_at_once)
    left = sparse.random_array((n_rows, 12), density=density, format="csr", rng=0)
    right = sparse.random_array((12, 7), density=0.3, format="csc", dtype=np.float32, rng=1)
    np.testing.assert_allclose(products.plain_product(left, right), left @ right.toarray())

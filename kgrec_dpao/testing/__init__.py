"""The tests that every model of the package passes, for you to run on your own with pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contracts")

from kgrec_dpao.testing.contracts import BackboneContract, ModelContract  # noqa: E402

__all__ = ["BackboneContract", "ModelContract"]

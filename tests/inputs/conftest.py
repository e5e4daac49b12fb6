from functools import partial

import pytest

from tests.helpers import calibrate


@pytest.fixture(params=[False, True], ids=["split", "meta"])
def fit(request):
    """Conformalize on saved probabilities, with each of the two estimators."""
    return partial(calibrate, meta=request.param)

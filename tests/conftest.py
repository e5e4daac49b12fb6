import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets that the repository may not hold."""
    folder = os.environ.get("FAIR_MAPIE_TEST_DATA")
    if not folder:
        pytest.skip("FAIR_MAPIE_TEST_DATA doesn't name the folder of real test data")
    return Path(folder)

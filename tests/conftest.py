import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", deadline=None, derandomize=True, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets. Tests that need it skip without it."""
    folder = os.environ.get("MARFIELD_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MARFIELD_DATA does not name the data folder")
    return Path(folder).resolve()

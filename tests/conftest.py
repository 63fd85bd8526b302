import os
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Before NumPy loads. Its threads would spin on the cores that the other tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Outside data is never copied into the project.
DATA = Path(os.environ.get("CLSPOOL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks all but the first and the last case of each `mostly_slow` test as slow."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("mostly_slow"):
            cases[item.function].append(item)
    for own in cases.values():
        for item in own[1:-1] or own[1:]:
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def gathering(monkeypatch):
    """For a test that counts batches. The scheduler sizes them by measured times, which a busy host would stretch."""
    for name in "MAX_BATCH_SECONDS", "SMALL_SECONDS":
        monkeypatch.setattr(f"clspool.schedules.placement.{name}", 100)


@pytest.fixture(scope="session")
def outside_data():
    if not DATA.is_dir():
        pytest.skip(f"no outside test data at {DATA}; set CLSPOOL_TEST_DATA")
    return DATA


@pytest.fixture(scope="session")
def photographs():
    """Real photographs from scikit-image's wheel, as grey uint8 arrays."""
    import numpy as np
    import skimage
    from PIL import Image

    folder = Path(skimage.data_dir)
    names = ["astronaut.png", "camera.png", "chelsea.png", "coins.png", "rocket.jpg"]
    return [np.asarray(Image.open(folder / name).convert("L")) for name in names]

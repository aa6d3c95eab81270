from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.helpers.engine import create_loopback_client

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# These files have few tests, but take minutes, much of it waiting for other processes.
SLOW_FILE_NAMES = {"test_slurm.py", "test_lost_workers.py"}


def pytest_collection_modifyitems(items):
    """Start the slow files first and then the largest, so that no process runs alone at the end."""
    test_counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.name not in SLOW_FILE_NAMES, -test_counts[item.path]))


@pytest.fixture(scope="session")
def client():
    with create_loopback_client() as client:
        yield client

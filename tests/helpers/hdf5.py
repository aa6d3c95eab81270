import pytest


def import_h5py():
    return pytest.importorskip("h5py", reason="h5py has no build for Python 3.15")

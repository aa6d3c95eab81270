import sys
from types import SimpleNamespace

import pytest

from dask_pairs import errors


@pytest.mark.parametrize("version", [(3, 14), (3, 15)])
def test_missing_h5py_error_suggests_python_314_only_on_later_versions(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setattr(errors, "sys", SimpleNamespace(version_info=version))
    with pytest.raises(errors.MissingExtraError, match=r"\[hdf5\]") as error:
        errors.import_extra("h5py", "hdf5", "Reading an HDF5 file")
    assert ("Python 3.14" in str(error.value)) == (version > (3, 14))

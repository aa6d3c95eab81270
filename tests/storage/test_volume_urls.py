import pickle
from threading import Thread

import fsspec
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from werkzeug import Request, Response
from werkzeug.serving import make_server

import dask_pairs as dp
from dask_pairs.cli import main
from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.on_disk import create_zarr_view
from dask_pairs.storage.array_files import open_array_path

TRUTH, PRED = np.array([[0, 0], [0, 1]]), np.array([[0, 0], [1, 1]])
EXPECTED_PAIRS = (1, 2, 1, 2)


@pytest.fixture
def server_url(tmp_path):
    """An HTTP server for `tmp_path` that requires the query `sig=secret`."""

    @Request.application
    def handle_request(request):
        if request.args.get("sig") != "secret":
            return Response(status=403)
        file = tmp_path / request.path.lstrip("/")
        return Response(file.read_bytes()) if file.is_file() else Response(status=404)

    server = make_server("127.0.0.1", 0, handle_request, True)
    Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


def test_zarr_url_with_password_is_scored_and_outputs_exclude_it(tmp_path):
    truth, pred, other = (f"memory://u:secret@{tmp_path.name}/{name}.zarr" for name in "abc")
    for url, values in (truth, TRUTH), (pred, PRED), (other, TRUTH):
        zarr.create_array(url, data=values)
    result_path, report_path = tmp_path / "result.json", tmp_path / "report.html"
    output_flags = ["--output", str(result_path), "--report", str(report_path)]
    assert dp.evaluate(truth, pred).pairs == EXPECTED_PAIRS
    for preds in [pred], [pred, other]:
        for output_format in "table", "json", "csv":
            arguments = ["score", truth, *preds, *output_flags, "--format", output_format]
            run = CliRunner().invoke(main, arguments)
            assert run.exit_code == 0, run.output
            assert "secret" not in run.output + result_path.read_text() + report_path.read_text()


def test_missing_zarr_url_error_excludes_password():
    with pytest.raises(InputError, match="Cannot read memory://host/missing") as error:
        dp.evaluate("memory://u:secret@host/missing.zarr", PRED)
    assert "secret" not in str(error.value)


def test_zarr_url_query_is_appended_to_each_key(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=TRUTH)
    url = f"memory://{tmp_path.name}/a.zarr"
    for key in "zarr.json", "c/0/0":
        content = (tmp_path / "a.zarr" / key).read_bytes()
        fsspec.filesystem("memory").pipe_file(f"{url}/{key}?sig=secret", content)
    assert dp.evaluate(f"{url}?sig=secret", PRED).pairs == EXPECTED_PAIRS


def test_signed_zarr_url_sends_query_with_each_key(tmp_path, server_url):
    zarr.create_array(tmp_path / "a.zarr", data=TRUTH, chunks=(1, 1))
    result = dp.evaluate(f"{server_url}/a.zarr?sig=secret", PRED)
    assert result.pairs == EXPECTED_PAIRS
    assert "secret" not in repr(result.__dict__)
    view = create_zarr_view(open_array_path(f"{server_url}/a.zarr?sig=secret"), "truth")
    payload = pickle.dumps(view)
    assert b"secret" not in payload
    with pytest.raises(InputError, match="not sent to workers"):
        pickle.loads(payload).load()
    with pytest.raises(InputError, match="403") as error:
        dp.evaluate(f"{server_url}/a.zarr?sig=expired", PRED)
    assert "expired" not in str(error.value)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.h5/labels"])
def test_volume_url_with_query_is_recognized(name):
    if ".h5" in name:
        pytest.importorskip("h5py")
    with pytest.raises(InputError, match="is remote") as error:
        dp.evaluate(f"memory://host/{name}?sig=secret", PRED)
    assert "secret" not in str(error.value)


def test_zarr_group_error_lists_nested_arrays(tmp_path):
    zarr.open_group(tmp_path / "ome.zarr", mode="w").create_array("labels/cells/0", data=TRUTH)
    with pytest.raises(InputError, match=r"ome\.zarr/labels/cells/0"):
        dp.evaluate(tmp_path / "ome.zarr", PRED)


def test_unsupported_volume_error_names_the_file():
    run = CliRunner().invoke(main, ["score", "truth.npy", "seg.nii.gz"])
    assert run.exit_code == 1
    assert "seg.nii.gz is not a supported volume" in run.output

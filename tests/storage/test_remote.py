import pickle
from threading import Thread

import boto3
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from moto.server import create_backend_app
from pyarrow.fs import S3FileSystem
from werkzeug import Request, Response
from werkzeug.serving import make_server

import dask_pairs as dp
from dask_pairs.errors import InputError
from dask_pairs.storage.table_format import TableWriter
from tests.helpers.source_reading import open_dataset, read_as_lists, read_dataset


def restrict_permissions(app):
    """Bucket `get-only` lacks ListBucket, for which S3 also answers 403 to a missing key."""

    @Request.application
    def handle_request(request):
        response = Response.from_app(app, request.environ, buffered=True)
        bucket, _, key = request.path.strip("/").partition("/")
        is_restricted = bucket == "get-only" and request.method != "PUT"
        if is_restricted and (not key or response.status_code == 404):
            return Response("<Error><Code>AccessDenied</Code></Error>", 403)
        return response

    return handle_request


def put_objects(endpoint, bucket, keys):
    client = boto3.client("s3", endpoint_url=f"http://{endpoint}")
    client.create_bucket(Bucket=bucket)
    for key in keys:
        client.put_object(Bucket=bucket, Key=key, Body=b"" if key[-1] == "/" else b"t,p\n1,2\n")


@pytest.fixture(scope="module")
def endpoint():
    server = make_server("127.0.0.1", 0, restrict_permissions(create_backend_app("s3")), True)
    Thread(target=server.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{server.port}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        patch.setenv("AWS_ENDPOINT_URL_S3", f"http://{address}")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        s3 = S3FileSystem(
            endpoint_override=address,
            scheme="http",
            region="us-east-1",
            access_key="dummy-key",
            secret_key="dummy-secret",
            allow_bucket_creation=True,
        )
        s3.create_dir("bucket")
        for path, label in ("k=a/p10", 3), ("k=a/p2", 2), ("k=b/p", 4), ("_temporary/p", 9):
            pq.write_table(pa.table({"t": [label]}), f"bucket/run/{path}.parquet", filesystem=s3)
        with s3.open_output_stream("bucket/a.tsv") as sink:
            sink.write(b"t\tp\n" + b"1\t2\n" * 30)
        yield address
    server.shutdown()


@pytest.mark.parametrize("path", ["run", "run/", "run/*/p*.parquet", "run/**/*.parquet"])
def test_remote_directories_and_globs_are_expanded(endpoint, path):
    assert read_dataset(f"s3://bucket/{path}", "t", "k") == [[2, 3, 4], ["a", "a", "b"]]


def test_remote_text_is_read_by_byte_range(endpoint):
    assert read_dataset("s3://bucket/a.tsv", "p", split=10) == [["2"] * 30]


def test_names_messages_and_pickles_exclude_credentials(endpoint):
    url = f"s3://dummy-id:dummy/pass@bucket/%s?endpoint_override={endpoint}&scheme=http"
    url += "&region=us-east-1"
    dataset = open_dataset(url % "run", "t")
    assert read_as_lists(dataset) == [[2, 3, 4]]
    assert b"dummy" not in pickle.dumps(dataset) + repr(dataset).encode()
    assert "dummy" not in repr(dp.evaluate("t", "k", data=url % "run").__dict__)
    for path, column in ("missing", "t"), ("run", "missing"), ("run/*.missing", "t"):
        with pytest.raises(InputError, match="missing") as error:
            open_dataset(url % path, column)
        assert "dummy" not in str(error.value)


def test_remote_table_round_trips(endpoint):
    writer = TableWriter("s3://bucket/table")
    columns = {"truth": pa.array([1]), "count": pa.array([2])}
    writer.prepare()
    writer.write_part("a", columns)
    writer.abort()
    writer.prepare()
    writer.commit([writer.write_part("a", columns)])
    assert b"dummy" not in pickle.dumps(writer)
    assert read_dataset("s3://bucket/table", "truth", "count", has_count_column=True) == [[1], [2]]
    with pytest.raises(InputError, match="not empty"):
        writer.prepare()


def test_other_schemes_use_fsspec(tmp_path):
    with fsspec.open(f"memory://{tmp_path.name}/x/a.csv", "wb") as file:
        file.write(b"t\n1\n")
    assert read_dataset(f"memory://{tmp_path.name}", "t") == [["1"]]
    with pytest.raises(InputError, match="unknown-scheme"):
        read_dataset("unknown-scheme://a/b", "t")


def test_named_file_needs_only_get_object_permission(endpoint):
    put_objects(endpoint, "get-only", ["run/data/a.csv"])
    assert dp.evaluate("t", "p", data="s3://get-only/run/data/a.csv").n == 1
    with pytest.raises(InputError, match="ACCESS_DENIED"):
        read_dataset("s3://get-only/run", "t")


@pytest.mark.parametrize("pattern", ["", "/**/*.csv", "/**"])
@pytest.mark.parametrize(("root", "key"), [("a", "/b.csv"), ("b", "x//b.csv"), ("c", "/x/b.csv")])
def test_keys_with_double_slash_are_rejected(endpoint, root, key, pattern):
    put_objects(endpoint, "slashes", [f"{root}/a.csv", f"{root}/{key}"])
    with pytest.raises(InputError, match="keys that contain '//'"):
        read_dataset(f"s3://slashes/{root}{pattern}", "t")


@pytest.mark.parametrize("pattern", ["", "/**/*.csv"])
def test_directory_markers_and_hidden_double_slashes_are_skipped(endpoint, pattern):
    put_objects(endpoint, "markers", ["a/", "a/x/", "a/x/a.csv", "a/_logs//b.csv"])
    assert read_dataset(f"s3://markers/a{pattern}", "t") == [["1"]]


def test_abort_preserves_unrelated_object(endpoint):
    put_objects(endpoint, "aborted", [])
    writer = TableWriter("s3://aborted/table")
    writer.prepare()
    writer.write_part("a", {"truth": pa.array([1]), "count": pa.array([2])})
    put_objects(endpoint, "aborted", ["table/unrelated.csv"])
    writer.abort()
    assert read_dataset("s3://aborted/table", "t") == [["1"]]


def test_zarr_url_uses_its_credentials_and_endpoint(endpoint, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=np.array([0, 0, 1, 2]), chunks=(1,), shards=(2,))
    client = boto3.client("s3", endpoint_url=f"http://{endpoint}")
    for key in "zarr.json", "c/1":  # Shard 0 has only fill values, so it is not stored.
        client.upload_file(str(tmp_path / "a.zarr" / key), "bucket", f"a.zarr/{key}")
    url = f"s3://dummy-id:dummy/pass@bucket/a.zarr?endpoint_override={endpoint}&scheme=http"
    result = dp.evaluate(f"{url}&region=us-east-1", [0, 0, 0, 1])
    assert result.pairs == (1, 0, 2, 3)
    assert "dummy" not in repr(result.__dict__)

import pytest

from dask_pairs.errors import InputError
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.storage.discovery import list_files


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_relative_paths(root, data):
    return [file.path.removeprefix(f"{root}/") for file in list_files(data)]


def test_directory_listing_is_sorted_and_skips_metadata(tmp_path):
    create_files(tmp_path, "p10", "p2", "p1", "_k=1/p", "_SUCCESS", ".p1.crc", "_temporary/0/p3")
    assert list_relative_paths(tmp_path, tmp_path) == ["_k=1/p", "p1", "p2", "p10"]
    assert list_relative_paths(tmp_path, [tmp_path / "p2", f"file://{tmp_path}/p1"]) == ["p2", "p1"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.csv", ["a.csv"]),
        ("**/*.csv", ["a.csv", "x/b.csv", "x/y/c.csv"]),
        ("**", ["a.csv", "x/b.csv", "x/y/c.csv", "x/z.txt"]),
        ("?/y", ["x/y/c.csv"]),
        ("_temp*/*", ["_temporary/d.csv"]),
    ],
)
def test_glob_treats_existing_directory_name_literally(tmp_path, pattern, expected):
    root = tmp_path / "run[1]"
    create_files(root, "a.csv", "x/b.csv", "x/y/c.csv", "x/z.txt", "_temporary/d.csv")
    assert list_relative_paths(root, root / pattern) == expected


def test_duplicate_file_is_rejected(tmp_path):
    create_files(tmp_path, "d/a", "d/b")
    (tmp_path / "link").symlink_to(tmp_path / "d")
    (tmp_path / "one").symlink_to(tmp_path / "d/a")
    for other_path in "d", "d/a", "d/[a]", "link", "link/b", "one", "d/../d/b":
        with pytest.raises(InputError, match="listed twice"):
            list_files([tmp_path / "d", tmp_path / other_path])


def test_symlink_cycle_is_rejected(tmp_path):
    (tmp_path / "up").symlink_to(tmp_path)
    with pytest.raises(InputError, match="links back"):
        list_files(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"), [("no", "does not exist"), ("*.x", "matches no"), ("", "no data files")]
)
def test_empty_match_raises_input_error(tmp_path, name, message):
    create_files(tmp_path, "_SUCCESS")
    with pytest.raises(InputError, match=message):
        list_files(tmp_path / name)


@pytest.mark.parametrize(
    "relative_path", ["", "t", "t/data", "t/data/k=1", "t/data/k=1/p", "t/**/p"]
)
@pytest.mark.parametrize(
    ("log", "table_format"),
    [("t/data/_delta_log/0.json", "Delta"), ("t/metadata/v1.metadata.json", "Iceberg")],
)
def test_managed_tables_are_rejected(tmp_path, relative_path, log, table_format):
    create_files(tmp_path, "t/data/k=1/p", log)
    with pytest.raises(InputError, match=f"{table_format} table.*deleted"):
        list_files(tmp_path / relative_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://key:se/cret@bucket/a", "s3://bucket/a"),
        ("s3://b/a?secret_key=x&region=r", "s3://b/a?region=r"),
        ("see https://token@host/a?X-Amz-Signature=1 now", "see https://host/a now"),
        ("s3://k:s@b/a, s3://k:s@b/c@d", "s3://b/a, s3://b/c@d"),
        ("s3://k:s@b/user=x@y/a", "s3://b/user=x@y/a"),
        ("abfs://box@account/a", None),
        ("hdfs://host:8020/user=x@y", None),
        ("s3://b/part-?.parquet", None),
        ("/data/a:b@c", None),
    ],
)
def test_redact_credentials_removes_secrets(text, expected):
    assert redact_credentials(text) == (expected or text)


@pytest.mark.parametrize("host", ["", "localhost"])
def test_file_url_is_percent_decoded(tmp_path, host):
    create_files(tmp_path, name := "run 1/é%20#.csv")
    url = (tmp_path / name).as_uri().replace("file://", f"file://{host}")
    assert list_relative_paths(tmp_path, url) == [name]

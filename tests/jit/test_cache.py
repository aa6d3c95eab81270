"""Cache keys, corrupt entries, permissions and eviction."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import dask_pairs
from dask_pairs.jit import cache, compiler, fingerprint, inline_kernel, kernel


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "dask-pairs"


@pytest.fixture
def compilations(cache_directory, monkeypatch):
    functions, compile_kernel = [], compiler.compile_kernel
    monkeypatch.setattr(
        compiler,
        "compile_kernel",
        lambda function: functions.append(function) or compile_kernel(function),
    )
    return functions


def run_new_kernel():
    """Define and call a kernel, which consults the disk cache as a new process would."""

    @kernel
    def increment_value(value: int) -> int:
        return value + 1

    assert increment_value(41) == 42


def flip_bit(content):
    index = len(content) // 2
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize(
    "corrupt_content", [lambda _: b"", lambda content: content[:-100], flip_bit]
)
def test_corrupt_entry_is_rebuilt(cache_directory, compilations, corrupt_content):
    run_new_kernel()
    [path] = cache_directory.iterdir()
    path.write_bytes(corrupt_content(path.read_bytes()))
    run_new_kernel()
    assert len(compilations) == 2
    run_new_kernel()
    assert len(compilations) == 2


@pytest.mark.parametrize("field_index", range(3))
def test_entry_from_another_cpu_is_not_loaded(
    cache_directory, compilations, monkeypatch, field_index
):
    other_cpu = list(fingerprint.get_host_cpu())
    other_cpu[field_index] += "-other"
    with monkeypatch.context() as patch:
        patch.setattr(fingerprint, "get_host_cpu", lambda: tuple(other_cpu))
        run_new_kernel()
    [foreign_path] = cache_directory.iterdir()
    run_new_kernel()
    assert len(compilations) == 2
    [native_path] = set(cache_directory.iterdir()) - {foreign_path}
    foreign_path.replace(native_path)
    run_new_kernel()
    assert len(compilations) == 3


@pytest.mark.parametrize("mode", [0o775, 0o757])
def test_directory_writable_by_others_is_neither_read_nor_written(cache_directory, mode):
    cache.write_entry("first", b"code")
    assert cache.read_entry("first") == b"code"
    cache_directory.chmod(mode)
    cache.write_entry("second", b"code")
    assert cache.read_entry("first") is None
    assert len(list(cache_directory.iterdir())) == 1


def test_entry_writable_by_others_is_not_read(cache_directory):
    cache.write_entry("key", b"code")
    (cache_directory / "key.kernel").chmod(0o666)
    assert cache.read_entry("key") is None


def test_entry_is_readable_after_a_write_under_a_permissive_umask(cache_directory):
    previous_umask = os.umask(0)
    try:
        cache.write_entry("key", b"code")
    finally:
        os.umask(previous_umask)
    assert cache.read_entry("key") == b"code"


def test_kernel_runs_without_a_writable_directory(cache_directory, compilations):
    cache_directory.touch()
    run_new_kernel()
    assert len(compilations) == 1


def test_oldest_entries_are_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRY_COUNT", 2)
    for timestamp, key in enumerate("cab"):
        cache.write_entry(key, b"code")
        os.utime(cache_directory / f"{key}.kernel", (timestamp, timestamp))
    assert sorted(path.stem for path in cache_directory.iterdir()) == ["a", "b"]


def compute_key(expression="shared.add_offset(value)", dtype=int, offset=1, unrelated=0):
    shared_module = ModuleType("shared")
    vars(shared_module).update(inline_kernel=inline_kernel, OFFSET=offset, UNRELATED=unrelated)
    exec("@inline_kernel\ndef add_offset(value): return value + OFFSET", vars(shared_module))
    namespace = {"__name__": "caller", "shared": shared_module, "dtype": dtype}
    exec(f"def run_kernel(value: dtype): return {expression}", namespace)
    return fingerprint.compute_cache_key(namespace["run_kernel"])


def test_key_depends_only_on_the_code_and_its_referenced_globals():
    offsets = [1, 2, 1.0, True, np.uint8(1), (1, 2), np.array([1, 2]), np.array([1, 3])]
    keys = [compute_key(offset=offset) for offset in offsets]
    keys += [compute_key(dtype=float), compute_key("shared.add_offset(-value)")]
    keys += [compute_key("(lambda: shared.OFFSET)()", offset=offset) for offset in (1, 2)]
    assert len(set(keys)) == len(keys)
    assert compute_key(unrelated=1) == compute_key()


def test_key_depends_on_the_package_version(monkeypatch):
    key = compute_key()
    monkeypatch.setattr(dask_pairs, "__version__", "0.0.0")
    monkeypatch.setattr(
        fingerprint, "_describe_toolchain", fingerprint._describe_toolchain.__wrapped__
    )
    assert compute_key() != key


def test_global_that_cannot_be_fingerprinted_raises_type_error():
    with pytest.raises(TypeError, match="global of type list"):
        compute_key(offset=[1])


def test_edit_to_a_shared_inline_kernel_changes_results_with_a_warm_cache(tmp_path):
    package = tmp_path / "dask_pairs"
    shutil.copytree(
        Path(dask_pairs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file at the path of the cache directory makes it unwritable, even for root.
    (package / "jit/__pycache__").touch()
    (package / "caller.py").write_text(
        "import sys\n"
        "from dask_pairs.jit import kernel\n"
        "from dask_pairs.shared import transform_value\n"
        "@kernel\n"
        "def run_kernel(value: int) -> int: return transform_value(value)\n"
        "print(run_kernel(5), 'numba' in sys.modules)\n"
    )

    def run_with_inline_kernel(expression):
        (package / "shared.py").write_text(
            "from dask_pairs.jit import inline_kernel\n"
            f"@inline_kernel\ndef transform_value(value): return {expression}\n"
        )
        command = [sys.executable, "-B", "-m", "dask_pairs.caller"]
        environment = {"XDG_CACHE_HOME": str(tmp_path / "user_cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_with_inline_kernel("value + 2") == ["7", "True"]
    assert run_with_inline_kernel("value + 2") == ["7", "False"]
    assert run_with_inline_kernel("value * 2") == ["10", "True"]
    assert len(list((tmp_path / "user_cache/dask-pairs").iterdir())) == 2

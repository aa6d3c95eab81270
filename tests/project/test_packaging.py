"""Tests the built wheel in an environment that has only its required dependencies."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

import dask_pairs as dp

ROOT = Path(__file__).parents[2]
COLUMN_FLAGS = ["--truth", "truth", "--pred", "pred"]


class Installation:
    """An offline virtual environment, with symlinks to the test environment's libraries."""

    def __init__(self, wheel, directory):
        venv.create(directory / "venv", symlinks=True)
        self.directory = directory
        self.site_packages = Path(
            sysconfig.get_path("purelib", "venv", {"base": directory / "venv"})
        )
        with ZipFile(wheel) as archive:
            archive.extractall(self.site_packages)
        [distribution] = metadata.distributions(path=[str(self.site_packages)])
        self._link_requirements(distribution)

    def _link_requirements(self, distribution):
        for requirement in map(Requirement, distribution.requires or []):
            if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
                continue
            dependency = metadata.distribution(requirement.name)
            names = {file.parts[0] for file in dependency.files} - {"..", "__pycache__"}
            if unlinked_names := names - set(os.listdir(self.site_packages)):
                for name in unlinked_names:
                    (self.site_packages / name).symlink_to(dependency.locate_file(name))
                self._link_requirements(dependency)

    def run_cli(self, *arguments):
        # HOME is not a directory, so only the kernel cache in the package is writable.
        environment = {"PATH": os.environ["PATH"], "HOME": os.devnull}
        command = [self.directory / "venv/bin/python", "-m", "dask_pairs", *arguments]
        return subprocess.run(
            command,
            cwd=self.directory,
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def count_pairs(self, *arguments):
        process = self.run_cli("score", *arguments, *COLUMN_FLAGS, "--format", "json")
        assert (process.returncode, process.stderr) == (0, "")
        return json.loads(process.stdout)["pairs"]

    def get_kernel_mtimes(self):
        return {
            path: path.stat().st_mtime_ns
            for path in self.site_packages.glob("dask_pairs/**/*.kernel")
        }


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    command = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        directory,
    ]
    subprocess.run(command, cwd=ROOT, check=True)
    [wheel_path] = directory.iterdir()
    return wheel_path


@pytest.fixture(scope="module")
def sample_installation(wheel, tmp_path_factory):
    installation = Installation(wheel, tmp_path_factory.mktemp("installed"))
    process = installation.run_cli("generate", "few", "sample", "--rows", "1000")
    assert process.returncode == 0, process.stderr
    dp.evaluate([0, 0, 1], [0, 1, 1]).save(installation.directory / "result.json")
    (installation.directory / "labels.zarr").mkdir()
    (installation.directory / "labels.zarr/zarr.json").write_text("{}")
    return installation


@pytest.fixture(scope="module")
def expected_pairs(sample_installation):
    return dp.evaluate(
        "truth", "pred", data=sample_installation.directory / "sample"
    ).pairs._asdict()


def test_wheel_contains_modules_data_files_and_entry_point(wheel):
    patterns = ["**/*.py", "py.typed", "output/templates/*"]
    files = {path for pattern in patterns for path in ROOT.glob(f"dask_pairs/{pattern}")}
    dist_info = f"dask_pairs-{dp.__version__}.dist-info/"
    with ZipFile(wheel) as archive:
        packaged_files = {name for name in archive.namelist() if not name.startswith(dist_info)}
        entry_points = archive.read(f"{dist_info}entry_points.txt").decode()
    assert packaged_files == {path.relative_to(ROOT).as_posix() for path in files}
    assert {"dask_pairs/py.typed", "dask_pairs/output/templates/report.html"} <= packaged_files
    assert "dask-pairs = dask_pairs.__main__:run_cli" in entry_points


def test_concurrent_processes_write_a_reusable_kernel_cache(sample_installation, expected_pairs):
    assert not (sample_installation.site_packages / "pandas").exists()
    assert not sample_installation.get_kernel_mtimes()
    with ThreadPoolExecutor(2) as pool:
        assert (
            list(pool.map(sample_installation.count_pairs, ["sample"] * 2)) == [expected_pairs] * 2
        )
    kernel_mtimes = sample_installation.get_kernel_mtimes()
    assert kernel_mtimes
    assert sample_installation.count_pairs("sample") == expected_pairs
    assert sample_installation.get_kernel_mtimes() == kernel_mtimes


def test_kernels_run_without_a_writable_cache(wheel, sample_installation, expected_pairs, tmp_path):
    uncached_installation = Installation(wheel, tmp_path)
    for package in list(uncached_installation.site_packages.glob("dask_pairs/**/__init__.py")):
        package.with_name("__pycache__").touch()  # A file blocks root too; permissions do not.
    assert (
        uncached_installation.count_pairs(sample_installation.directory / "sample")
        == expected_pairs
    )
    assert not uncached_installation.get_kernel_mtimes()


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("matching", "score sample --truth truth --pred pred --scores matching_accuracy"),
        ("zarr", "score labels.zarr --pred-data labels.zarr"),
        (
            "batch",
            "submit slurm sample --truth truth --pred pred --output out.json "
            "--cores 1 --memory 2GB --host 127.0.0.1 --dry-run",
        ),
    ],
    ids=["matching", "zarr", "batch"],
)
def test_missing_extra_error_gives_the_install_command(sample_installation, extra, command):
    process = sample_installation.run_cli(*command.split())
    assert process.returncode != 0
    assert f'pip install ".[{extra}]"' in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(("python_version", "requires_h5py"), [("3.14", True), ("3.15", False)])
def test_metadata_requires_h5py_only_where_it_has_wheels(python_version, requires_h5py):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert python_version in SpecifierSet(project["requires-python"])
    environment = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    required_names = {
        requirement.name
        for group in (project["dependencies"], *project["optional-dependencies"].values())
        for requirement in map(Requirement, group)
        if requirement.marker is None or requirement.marker.evaluate(environment)
    }
    assert "pytest" in required_names
    assert ("h5py" in required_names) == requires_h5py

"""The allowed import direction between packages, and the laziness of heavy imports."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import dask_pairs
from dask_pairs.workloads import generate

ROOT = Path(dask_pairs.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# The top-level modules of the documented API count as the package "public".
PUBLIC_MODULES = {
    "__init__",
    "agreement_matrix",
    "api",
    "clustering_metric",
    "comparison",
    "curve",
    "loading",
    "metrics",
    "result",
    "table",
}
# Every package may also import itself, `model`, `errors` and `__version__`.
ALLOWED_PACKAGES = {
    "__main__": {"cli"},
    "cli": {"public", "output", "scores", "deploy", "storage", "workloads"},
    "public": {"engine", "output", "scores", "summarizing", "counting", "records", "storage"},
    "output": {"scores", "storage"},
    "engine": {"deploy", "sources", "graph", "summarizing", "counting", "records", "storage"},
    "workloads": {"storage"},
    "deploy": {"storage"},
    "sources": {"storage", "jit"},
    "summarizing": {"counting", "records", "jit"},
    "counting": {"records", "jit"},
    "graph": {"records", "jit"},
    "records": {"jit"},
    "scores": set(),
    "storage": set(),
    "jit": set(),
    "model": set(),
    "errors": set(),
}
FORBIDDEN_LIBRARIES = {
    "output": {"numba"},
    "summarizing": {"dask"},
    "counting": {"dask"},
    "graph": {"dask"},
    "records": {"dask"},
    "scores": {"dask", "pyarrow", "numba"},
    "storage": {"numba"},
    "jit": {"dask", "pyarrow"},
    "model": {"dask", "pyarrow", "numba"},
}
DISTRIBUTED_IMPORTERS = (
    "dask_pairs.deploy",
    "dask_pairs.engine.executors.distributed_executor",
    "dask_pairs.engine.shuffle.distributed_backend",
)


def iter_imports(module):
    """Yield the name of each module that `module` imports, at any scope."""
    source = MODULE_PATHS[module].read_text("utf-8")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (a.name for a in node.names if a.name != "dask_pairs" or a.asname)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "dask_pairs":
            if node.attr != "__version__":
                yield "dask_pairs"
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                if name in MODULE_PATHS or name in ("dask.distributed", "dask.utils"):
                    yield name
                elif name != "dask_pairs.__version__":
                    yield node.module


def get_package(module):
    name = MODULE_PATHS[module].relative_to(ROOT).parts[0].removesuffix(".py")
    return "public" if name in PUBLIC_MODULES else name


def list_package_imports(package):
    modules = [module for module in MODULE_PATHS if get_package(module) == package]
    assert modules
    return [
        (module, imported_module) for module in modules for imported_module in iter_imports(module)
    ]


def test_import_graph_has_no_cycles():
    graph = {module: set(iter_imports(module)) & MODULE_PATHS.keys() for module in MODULE_PATHS}
    graph["dask_pairs"] = set()  # It imports its public names lazily.
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULE_PATHS)


def test_allow_list_names_every_package():
    assert set(map(get_package, MODULE_PATHS)) == set(ALLOWED_PACKAGES)


@pytest.mark.parametrize("package", ALLOWED_PACKAGES)
def test_packages_import_only_allowed_packages(package):
    allowed_packages = {package, "model", "errors", *ALLOWED_PACKAGES[package]}
    violations = {
        (module, imported_module)
        for module, imported_module in list_package_imports(package)
        if imported_module.partition(".")[0] == "dask_pairs"
        and get_package(imported_module) not in allowed_packages
    }
    assert violations == set()


@pytest.mark.parametrize("package", FORBIDDEN_LIBRARIES)
def test_packages_import_no_forbidden_library(package):
    violations = {
        (module, imported_module)
        for module, imported_module in list_package_imports(package)
        if imported_module.partition(".")[0] in FORBIDDEN_LIBRARIES[package]
        and (package, imported_module) != ("model", "dask.utils")
    }
    assert violations == set()


def test_only_cluster_modules_import_distributed():
    violations = {
        module
        for module in MODULE_PATHS
        for imported_module in iter_imports(module)
        if imported_module.removeprefix("dask.").partition(".")[0] == "distributed"
        and not module.startswith(DISTRIBUTED_IMPORTERS)
    }
    assert violations == set()


def test_module_names_are_unique():
    name_counts = Counter(path.stem for path in MODULE_PATHS.values())
    assert {name for name, count in name_counts.items() if count > 1} <= {"__init__", "base"}


def test_local_run_does_not_import_distributed_pandas_or_rich(tmp_path):
    generate("words", tmp_path / "data", 500_000)
    code = (
        "import sys, dask_pairs as dp; assert 'numpy' not in sys.modules;"
        "dp.evaluate('truth', 'pred', data='data').scores();"
        "print(sorted({'distributed', 'pandas', 'rich'} & sys.modules.keys()))"
    )
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == ("[]\n", "")


def test_run_with_a_warm_kernel_cache_does_not_import_numba():
    code = (
        "import sys, dask_pairs as dp;"
        "print(dp.evaluate(list('aabb'), list('xxxy')).pairs.yy, 'numba' in sys.modules)"
    )
    command = [sys.executable, "-c", code]
    subprocess.run(command, cwd=ROOT.parent, capture_output=True, check=True)
    assert subprocess.check_output(command, cwd=ROOT.parent, text=True) == "1 False\n"


def test_small_warm_command_imports_no_heavy_module(tmp_path):
    generate("few", tmp_path / "data", 10_000)
    code = (
        "import atexit, sys; from dask_pairs.__main__ import run_cli;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); run_cli()"
    )
    arguments = ["score", "data", "--truth", "truth", "--pred", "pred", "--format", "json"]
    for _ in range(2):  # The first run may compile kernels.
        process = subprocess.run(
            [sys.executable, "-c", code, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
    imported_modules = set(process.stderr.split())
    heavy_modules = {
        *("dask", "distributed", "numba", "pandas", "scipy", "rich", "jinja2"),
        *("pyarrow.compute", "pyarrow.fs", "pyarrow.parquet", "numpy.polynomial", "numpy.ma"),
        *("importlib.metadata", "dask_pairs.deploy.batch", "dask_pairs.engine.stages.join"),
    }
    assert "pyarrow" in imported_modules
    assert imported_modules & heavy_modules == set()

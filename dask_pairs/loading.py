"""`load`, which opens a result file of any type."""

from dask_pairs.agreement_matrix import Pairwise
from dask_pairs.comparison import Comparison
from dask_pairs.curve import Curve
from dask_pairs.model.options import Path
from dask_pairs.output.result_file import read_result_file
from dask_pairs.output.saved_runs import combine_saved_results
from dask_pairs.result import Result


def load(path: Path, *other_paths: Path) -> Result | Comparison | Curve | Pairwise:
    """Read a result file written by `save` or `--output`.

    Parameters
    ----------
    path : str or path-like
        The result file.
    *other_paths : str or path-like
        Further files, to form a comparison. A result is named by its `name`, or else by its file.

    Returns
    -------
    Result, Comparison, Curve or Pairwise
        The saved object. It has no table, so matching scores are unavailable.

    Raises
    ------
    InputError
        If the file is unreadable, corrupt, of a newer format version or not a result file, or if
        several files have different truth statistics.
    """
    if other_paths:
        files = [(file_path, load(file_path)) for file_path in (path, *other_paths)]
        return Comparison(combine_saved_results(files, Result))
    contents = read_result_file(path, Result, Curve, Pairwise)
    return Comparison(contents) if isinstance(contents, dict) else contents

"""Counts the items outside a truth sample as the truth's null cluster.

They then add to the sizes of the predicted clusters, which the estimators need.
"""

import numpy as np

from dask_pairs.counting.rules import count_affected_items, decide_row_action
from dask_pairs.engine.job import InputStatistics, JobSpec
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column


def flag_unsampled_rows(truth: Column) -> Column:
    """Return `truth` with the flag NULL_CLUSTER in each row whose label is null or absent."""
    if truth.flags is None:
        return truth
    is_unsampled = (truth.flags == LabelFlag.NULL) | (truth.flags == LabelFlag.ABSENT)
    flags = np.where(is_unsampled, np.uint8(LabelFlag.NULL_CLUSTER), truth.flags)
    return truth._replace(flags=flags)


def count_unsampled_items(job: JobSpec, statistics: InputStatistics, candidate_index: int) -> int:
    """Return the number of scored items that are outside the truth sample."""
    counts = statistics.flag_pair_counts[candidate_index]
    return sum(
        item_count
        for flags, item_count in counts.items()
        if job.has_truth_sample
        and flags[0] is LabelFlag.NULL_CLUSTER
        and decide_row_action(flags, job.rules.nulls, job.rules.unmatched).flags
    )


def validate_sample_totals(job: JobSpec, statistics: InputStatistics) -> None:
    """Raise InputError if the prediction lacks items of the truth, or the sample is empty."""
    truth_sample, unmatched = OptionName("truth_sample"), OptionName("unmatched")
    for index, counts in enumerate(statistics.flag_pair_counts):
        item_counts = count_affected_items(counts, job.rules)
        if item_counts["truth_only"] and job.rules.unmatched == "error":
            raise InputError(
                t"With {truth_sample}, the prediction must list every item, but it lacks "
                t"{item_counts['truth_only']:,} of the truth's ids. Choose with {unmatched}: "
                t"'singleton' makes each a predicted cluster of its own, and 'drop' leaves them "
                t"out."
            )
        has_matched_item = any(
            truth_flag is not LabelFlag.NULL_CLUSTER and pred_flag is not LabelFlag.ABSENT
            for truth_flag, pred_flag in +counts
        )
        sampled_count = item_counts["kept"] - count_unsampled_items(job, statistics, index)
        if not (has_matched_item and sampled_count):
            raise InputError(
                t"The {truth_sample} is empty: no scored item of the prediction has a truth label."
            )

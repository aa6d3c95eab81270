"""`TopK` keeps the best entries in bounded memory."""

import pickle

import numpy as np

from dask_pairs.model.labels import LabelType
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.label_array import encode_labels
from dask_pairs.summarizing.top_k import TopK


def test_tied_entries_with_long_labels_use_bounded_memory():
    top_k, labels = TopK(3, 1, LabelType.MIXED), [f"{'x' * 4000}{i:04}" for i in range(2000)]
    for start in reversed(range(0, len(labels), 100)):
        fields = FieldColumn.from_labels(encode_labels(labels[start:][:100], LabelType.MIXED))
        top_k.add_entries(np.zeros(100, np.int32), fields, np.ones(100, np.int64))
        assert len(pickle.dumps(top_k)) < 3_000_000
    assert list(top_k.iter_entries()) == [(0, label, [1]) for label in labels[:3]]

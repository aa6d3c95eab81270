"""Random items under every rule, and what the rules make of them, in plain Python."""

import random

from tests.helpers.oracle import UniqueLabel

NOISE, IGNORED = -1, -2


def generate_rows(seed, row_count, is_text=False):
    """Return columns with a heavy cluster on each side, nulls, noise, ignored rows and runs."""
    rng, rows = random.Random(seed), []
    label_count = rng.choice([3, row_count // 3 + 1])

    def format_label(label):
        return f"cluster {label}" if is_text and label is not None else label

    while len(rows) < row_count:
        truth = rng.randrange(label_count)
        pred = truth if rng.random() < 0.8 else rng.randrange(label_count)
        truth, pred = rng.choices(
            [
                (truth, pred),
                (10**6, -9 - len(rows)),
                (-9 - len(rows), 2**62),
                (None, pred),
                (truth, None),
                (NOISE, pred),
                (truth, NOISE),
                (NOISE, NOISE),
                (IGNORED, pred),
            ],
            [30, 12, 12, 1, 1, 2, 2, 1, 1],
        )[0]
        rows += [(format_label(truth), format_label(pred))] * rng.choice([1, 1, 1, 3])
    truth, pred = map(list, zip(*rows[:row_count], strict=True))
    noise_label, ignored_label = format_label(NOISE), format_label(IGNORED)
    rules = {"truth_noise": noise_label, "pred_noise": noise_label, "truth_ignore": ignored_label}
    rules["nulls"] = rng.choice(["singleton", "cluster", "drop"])
    return {"t": truth, "p": pred, "c": rng.choices([0, 1, 1, 2, 3], k=row_count)}, rules


def expand_items(columns, rules, counts=None):
    """Return (row, truth, pred) for each scored item. A rule's singleton has a UniqueLabel."""

    def resolve_label(label):
        if label is None:
            return UniqueLabel() if rules["nulls"] == "singleton" else None
        return UniqueLabel() if label == rules.get("truth_noise") else label

    items = []
    for row, labels in enumerate(zip(columns["t"], columns["p"], strict=True)):
        is_ignored = "truth_ignore" in rules and labels[0] == rules["truth_ignore"]
        if not (is_ignored or (None in labels and rules["nulls"] == "drop")):
            items += [
                (row, *map(resolve_label, labels)) for _ in range(counts[row] if counts else 1)
            ]
    return items

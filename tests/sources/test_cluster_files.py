"""Tests of the readers for member lists, `.clstr` files and `.uc` files."""

import gzip
import random

import pytest

from dask_pairs.errors import InputError
from dask_pairs.sources.base import ReadOptions
from tests.helpers.file_formats import join_with_truth, read_columns
from tests.helpers.oracle import count_pairs_brute_force

ID_PATTERNS = ["{}", "0{}", "s{}", "sp|P{}.1|é", "{}...", "a,>{};size=3", "x" * 30 + "{}", "#{}"]


def format_members(clusters, delimiter="\t"):
    return [delimiter.join(members) for members in clusters]


def format_named_members(clusters):
    return [f"OG{index}: {' '.join(members)} " for index, members in enumerate(clusters)]


def format_clstr(clusters):
    lines = []
    for number, members in enumerate(clusters):
        lines.append(f">Cluster {number}")
        for index, member in enumerate(members):
            lines.append(f"{index}\t90nt, >{member}... {'at 1:90:1:90/+/98.89%' if index else '*'}")
    return lines


def format_uc(clusters):
    lines = [f"S\t0\t90\t*\t*\t*\t*\t*\t{members[0]}\t*" for members in clusters]
    for centroid, *members in clusters:
        lines += [f"H\t0\t90\t98.9\t+\t0\t0\t90M\t{member}\t{centroid}" for member in members]
    return lines + [f"C\t0\t1\t*\t*\t*\t*\t*\t{members[0]}\t*" for members in clusters]


FORMATS = {
    "tabs": ("members", format_members),
    "spaces": ("members", lambda clusters: format_members(clusters, "  ")),
    "named": ("members", format_named_members),
    "clstr": ("clstr", format_clstr),
    "uc": ("uc", format_uc),
}


def read_clusters(path, file_format=None, **keywords):
    ids, labels = read_columns(path, "id", "cluster", format=file_format, **keywords)
    clusters = {}
    for member, label in zip(ids, labels, strict=True):
        clusters.setdefault(label, []).append(member)
    return clusters


def write_text(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("variant", FORMATS)
def test_random_clusters_are_preserved_across_splits(tmp_path, variant, seed):
    rng = random.Random(seed)
    options = ReadOptions(
        line_block_bytes=[1, 5, 64, 1 << 20][seed % 4],
        numbered_partition_bytes=[13, 200, 1 << 20][seed % 3],
    )
    patterns, numbers = rng.sample(ID_PATTERNS, rng.choice([1, 8])), iter(range(10**6))
    clusters = [
        [rng.choice(patterns).format(next(numbers)) for _ in range(rng.choice([1, 2, 3, 30]))]
        for _ in range(12)
    ]
    file_format, format_lines = FORMATS[variant]
    text = rng.choice(["\n", "\r\n", "\n\n"]).join(format_lines(clusters))
    path = write_text(tmp_path / "out", rng.choice(["", "\ufeff"]) + text + rng.choice(["", "\n"]))
    split = [1, 9, None][seed % 3]
    assert list(read_clusters(path, file_format, options=options, split=split).values()) == clusters


@pytest.mark.parametrize(
    ("text", "delimiter", "expected"),
    [
        ("# a\tcomment\na b\n\nc\n", None, {2: ["a", "b"], 4: ["c"]}),
        ("New York\t Paris\nSan Jose\n", None, {1: ["New York", "Paris"], 2: ["San Jose"]}),
        ("x:\ta b\ny:\n z: c:", None, {"x": ["a", "b"], "z": ["c:"]}),
        ("a b, c\nd", ",", {1: ["a b", "c"], 2: ["d"]}),
        ("New York\nSan Jose\tParis", None, {1: ["New York"], 2: ["San Jose", "Paris"]}),
        ("x: a\n y:\n# no line feed", None, {"x": ["a"]}),
        ("\n \n", None, {}),
    ],
)
def test_member_lists_are_labeled_by_name_or_line(tmp_path, text, delimiter, expected):
    path = write_text(tmp_path / "out", text)
    assert read_clusters(path, "members", delimiter=delimiter) == expected


def test_long_line_is_streamed_but_long_member_is_rejected(tmp_path):
    options = ReadOptions(max_row_bytes=100, sample_bytes=32, line_block_bytes=32)
    members = [f"m{index}" for index in range(500)]
    path = write_text(tmp_path / "out", "all: " + " ".join(members))
    assert read_clusters(path, "members", options=options) == {"all": members}
    with pytest.raises(InputError, match=r"line 2: 'x+' exceeds the limit"):
        read_clusters(write_text(path, "a b\nc " + "x" * 200), "members", options=options)


def test_clusters_of_several_and_concatenated_files_stay_distinct(tmp_path):
    texts = ["\n".join(format_clstr([members])) + "\n" for members in ("ab", "c", "d")]
    write_text(tmp_path / "1.clstr.gz", gzip.compress(texts[0].encode()))
    write_text(tmp_path / "2.clstr", texts[1] + texts[2])
    assert read_clusters(tmp_path) == {0: ["a", "b"], 1: ["c"], 2: ["d"]}


def test_uc_query_without_a_hit_has_a_null_cluster(tmp_path):
    lines = ["# comment", *format_uc([["a b", "c"]]), "N\t*\t*\t*\t.\t*\t*\t*\td\t*"]
    path = write_text(tmp_path / "out.uc", "\n".join(lines))
    assert read_clusters(path) == {"a b": ["a b", "c"], None: ["d"]}


@pytest.mark.parametrize(
    ("file_format", "text", "message"),
    [
        ("members", "x: a\ny b\n", "line 2: .*'y b'.*a name and a colon"),
        ("members", "a b\rc d\r e", "line 1: .*LF or CRLF"),
        ("members", b"a\nb\n\xe9\n", "line 3: .*not UTF-8 text. Set encoding"),
        ("members", "a b\n".encode("utf-16"), "line 1: .*Set encoding"),
        ("members", "(mclheader\nmcltype matrix\n", "MCL matrix"),
        ("clstr", "0\t9aa, >a... *\n", "line 1: .*Expected '>Cluster 0'"),
        ("clstr", ">Cluster 0\n0\t9aa, >a... *\n1\t9aa, >b..", "line 3: "),
        ("clstr", ">Cluster 0\n0\t9aa, >... *\n", "line 2: "),
        ("clstr", ">seq1\nACGT\n", "line 1: .*'>seq1'"),
        ("uc", "S\t0\t9\t*\t*\t*\t*\t*\ta\t*\nH\t0\t9\n", "line 2: .*ten tab-separated"),
        ("uc", "H\t0\t9\t*\t*\t*\t*\t*\ta\t*\n", "line 1: "),
        ("uc", "X\t0\t9\t*\t*\t*\t*\t*\ta\tb\n", "line 1: "),
        ("uc", "S\t0\t9\t*\t*\t*\t*\t*\ta\t*\textra\n", "line 1: "),
    ],
)
def test_invalid_file_error_names_line_and_cause(tmp_path, file_format, text, message):
    with pytest.raises(InputError, match=message):
        read_clusters(write_text(tmp_path / "out", text), file_format)


@pytest.mark.parametrize("variant", FORMATS)
def test_join_scores_cluster_file_and_rejects_duplicate_ids(tmp_path, variant):
    file_format, format_lines = FORMATS[variant]
    truth = dict(zip("abcde", [1, 1, 2, 2, 2], strict=True))
    path = write_text(tmp_path / "out", "\n".join(format_lines(["abc", "de"])))
    result = join_with_truth(truth, path, pred_format=file_format)
    assert result.pairs == count_pairs_brute_force(list(truth.values()), [0, 0, 0, 1, 1])
    write_text(path, "\n".join(format_lines(["abc", "dec"])))
    with pytest.raises(InputError, match=r"duplicated ids, such as 'c'.*must be in one cluster"):
        join_with_truth(truth, path, pred_format=file_format)


def test_repeated_name_is_one_cluster(tmp_path):
    path = write_text(tmp_path / "out", "x: a\ny: b\nx: c\n")
    result = join_with_truth({"a": 1, "b": 2, "c": 1}, path, pred_format="members")
    assert result.pairs == (1, 0, 0, 2)

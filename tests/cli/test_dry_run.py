"""`score --dry-run` prints the plan and writes nothing."""

import json

COMMAND = "score labels.parquet --truth truth --pred pred --dry-run"


def test_dry_run_prints_the_plan_and_writes_no_file(run_cli, tmp_path):
    outputs = "--output r.json --report r.html --save-table table --scratch s --checkpoint c"
    stdout = run_cli(f"{COMMAND} --memory-limit 8GB {outputs}").stdout
    for expected in "6 rows in 1 file", "8.0 GB", "Counting", "Explaining", "Saving", "Total":
        assert expected in stdout
    assert [path.name for path in tmp_path.iterdir()] == ["labels.parquet"]


def test_dry_run_json_and_csv_list_the_stages(run_cli):
    command = f"{COMMAND} --pred-data labels.parquet --on id --format"
    plan = json.loads(run_cli(command, "json").stdout)
    assert (plan["row_count"], plan["file_count"]) == (12, 2)
    assert plan["stages"][0]["name"] == "Sharding ids"
    for key in "task_count", "scratch_bytes":
        assert plan[key] == sum(stage[key] for stage in plan["stages"]) > 0
    assert len(run_cli(command, "csv").stdout.splitlines()) == 1 + len(plan["stages"])


def test_dry_run_rejects_a_missing_column(run_cli):
    assert "'absent'" in run_cli(f"{COMMAND} --by absent", exit_status=1).stderr

from support.engine import add_finetune_stage, list_reused_flags, list_stages

import robustqa


def test_dry_run_writes_nothing_and_matches_the_real_run(experiment, home, tmp_path):
    experiment["sweep"] = {"stages.finetune.batch_size": [4, 16]}
    plan = robustqa.run(add_finetune_stage(experiment), dry_run=True, home=tmp_path / "unused_home")
    assert not (tmp_path / "unused_home").exists()
    result = robustqa.run(experiment)
    assert list_reused_flags(plan) == list_reused_flags(result) == [False, False, True, False]
    assert [stage["steps"] for stage in list_stages(plan)] == [
        stage["steps"] for stage in list_stages(result)
    ]
    assert [stage["key"] for stage in list_stages(plan)[:2]] == [
        list_stages(result)[0]["key"],
        None,
    ]
    assert [stage["estimated_seconds"] == 0 for stage in list_stages(plan)] == list_reused_flags(
        plan
    )


def test_dry_run_reports_changed_settings(experiment, home):
    robustqa.run(add_finetune_stage(experiment, batch_size=4))

    def list_changes(overrides=(), **options):
        plan = robustqa.run(experiment, overrides=overrides, dry_run=True, **options)
        return [stage.get("changes") for stage in list_stages(plan)]

    assert list_changes() == [None, None]
    assert list_changes(force=True)[0] == []
    assert list_changes({"stages.finetune.lr": 2e-3}) == [None, ["lr: 0.001 -> 0.002"]]
    assert list_changes({"formatters.prefix": {}})[0] == ["formatters.0.name: none -> prefix"]
    assert list_changes({"stages.train.max_steps": 0}) == [
        ["max_steps: none -> 0"],
        ["start: the previous stage is retrained"],
    ]

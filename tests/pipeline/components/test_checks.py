import pytest

from headrace_common.errors import ConfigError, DataError
from pipeline.project import checking
from pipeline.workspace.config.loader import load
from tests.support import Project, customers, headrace


def test_problems_of_the_config_and_against_the_data_come_together(tmp_path):
    project = Project(tmp_path, customers())
    project.path.write_text(
        "name: model\ndata:\n  path: data.csv\n  label: chrun\ntrain:\n  stepz: 1\n"
        "gate:\n  floors: {acu: 0.9}\n  slices:\n    - plan\n    - plam\n"
    )
    with pytest.raises(ConfigError) as raised:
        project.check()
    assert [line.removeprefix(f"{project.path}:") for line in str(raised.value).splitlines()] == [
        '4: data.label: there is no column "chrun" in data.csv. Did you mean "churn"?',
        '6: train.stepz: is not a setting. Did you mean "steps"?',
        '8: gate.floors.acu: this task and label have no metric "acu". Did you mean "auc"?',
        '11: gate.slices.1: there is no column "plam" in the data. Did you mean "plan"?',
    ]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gate.ceilings.rmse=1", 'no metric "rmse". It has: auc'),
        ("data.path=dta.csv", 'there is no .*dta.csv. Did you mean "data.csv"'),
        ("data.path=*.tsv", "there are no data files"),
        ("data.ignore=[churn]", "cannot also be ignored"),
        ("task.positive=yess", 'no class "yess". Did you mean "yes"'),
        ("train.monitor=los", 'Did you mean "loss"'),
        ("train.sources=[web]", 'no data source "web"'),
        ("train.cpu_replicas=3", "64 does not divide among 3 replicas"),
        ("train.optimizer=adamm", 'Keras has no "adamm". Did you mean "Adam'),
        ("train.init_from=7", "init_from: there is no model in"),
        ("validation.schema=data.csv", "is not a TFDV schema"),
        ("gate.floors={auc: 1.8}", "floors.auc: auc is at most 1, so no model can meet 1.8"),
        ("gate.slice_floors.pr_auc=85", "For 85%, write 0.85"),
        ("gate.slice_ceilings.log_loss=-1", "log_loss is at least 0, so no model can meet -1"),
        ("gate.ceilings.recall=5", "so every model meets 5"),
        ("gate={floors: {f1: 0.9}, ceilings: {f1: 0.8}}", "both 0.9 and the ceiling of 0.8"),
        ("root=data.csv", "root: .*data.csv is a file, and a folder is needed"),
        ("push.path=data.csv", "push.path: .*data.csv is a file"),
        ("push.path=data.csv/live/models", "push.path: .*data.csv is a file"),
        ("root=" + "deep/" * 100, "root: its path can have 488 bytes"),
    ],
)
def test_a_setting_that_does_not_fit_is_caught_before_running(project, override, message):
    with pytest.raises(ConfigError, match=message):
        project.check(override)


@pytest.mark.parametrize("override", ["gate.metric=coverage", "train.monitor=eval/coverage_0.9"])
def test_coverage_cannot_rank_models(project, override):
    with pytest.raises(ConfigError, match="cannot rank models"):
        project.check("task.quantiles=[0.1, 0.9]", override)


def test_bounds_at_the_ends_of_a_range_are_accepted(project):
    project.check("gate.floors={auc: 1, f1: 0}", "gate.ceilings={log_loss: 40}")
    project.check("data.label=spend", "gate.floors.r2=-3", "gate.ceilings.rmse=0")


@pytest.mark.parametrize(
    "key",
    [
        "root",
        "push.path",
        "data.path",
        "data.validation_sets.more",
        "data.image_folder",
        "validation.schema",
        "train.init_from.checkpoint",
        "task.type",
    ],
)
@pytest.mark.parametrize(
    ("path", "cause"),
    [("~a\0b", "NUL"), ("a/" * 2_500, "4,0(00|95) bytes"), ("é" * 128, "255 bytes")],
    ids=["nul", "long", "long name"],
)
def test_a_path_that_no_file_can_have_is_refused_briefly(project, key, path, cause):
    with pytest.raises(ConfigError, match=f"{key.removesuffix('.type')}: .*{cause}") as raised:
        project.check(f"{key}={path}.py:Task")
    assert len(str(raised.value)) < 400
    with pytest.raises(ConfigError, match=f"CONFIG: .*{cause}"):
        load(project.folder / path)


@pytest.mark.parametrize("arguments", [["x" * 5_000], ["data.csv", "-o", "x" * 300]])
def test_init_refuses_such_a_path_too(project, arguments):
    done = headrace("init", *arguments, cwd=project.folder)
    assert (done.returncode, "bytes" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("block", ["train", "gate.floors", "data.types"])
def test_thousands_of_wrong_keys_give_a_short_message(project, block):
    keys = ", ".join(f"key{number}: number" for number in range(2_000))
    with pytest.raises(ConfigError) as raised:
        project.check(f"{block}={{{keys.replace('number', '1') if 'gate' in block else keys}}}")
    *listed, last = str(raised.value).splitlines()
    assert (len(listed), last) == (50, "There are more problems than these 50.")
    assert f"{block}.key0: " in listed[0]


def test_a_root_from_a_newer_release_is_refused(project):
    project.root.path.mkdir(parents=True)
    (project.root.path / "format.json").write_text('{"format_version": 99}')
    with pytest.raises(ConfigError, match="format version 99"):
        project.check()


def test_a_second_writer_is_turned_away(project):
    with project.root.locked():
        second = project.command("run")
    assert second.returncode == 2
    assert "Another Headrace command is working" in second.stderr


def test_a_measurement_with_cells_below_its_limit_is_asked_about(project):
    table = customers()
    project.write(table.assign(spend=table.spend.where(table.spend > -1, "<-1")))
    with pytest.raises(DataError, match='"spend" has numbers, and also "<-1".*data.missing'):
        project.check()
    assert project.check('data.missing=["<-1"]').survey.layout.by_name["spend"].type == "number"


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (["Due"] + ["due"] * 2, [], '"Due" in .* is likely a misspelling of "due"'),
        (["Yes", "", ""], [], 'only one class, "Yes".*Empty cells count as no label'),
        (["a", "b", "c"], ["data.split={time: visits, test: 40}"], "train split came out empty"),
    ],
)
def test_check_refuses_the_data_that_a_run_would(project, labels, settings, message):
    project.write(customers().assign(churn=labels * 200))
    with pytest.raises(DataError, match=message):
        checking.check(load(project.path, settings))


def test_an_empty_label_can_be_mapped_to_no(project):
    project.write(customers().assign(churn=["Yes", "", ""] * 200))
    assert project.check('data.label_map={"": "no"}').survey.classes == ["Yes", "no"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.label=[churn, churn]", "more than once"),
        ("data.label=churn, spend", r"in brackets, as \[churn, spend\]"),
        ("task.quantiles=[0.1, 0.9]", "task.quantiles: needs a label that is a number"),
    ],
)
def test_a_mistake_about_the_label_gets_one_message(project, setting, message):
    with pytest.raises(ConfigError, match=message) as raised:
        project.check(setting)
    assert "is required" not in str(raised.value)

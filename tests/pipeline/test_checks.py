import pytest

from tests.support import Project, customers
from trainer_module.errors import ConfigError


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
    ],
)
def test_a_setting_that_does_not_fit_is_caught_before_running(project, override, message):
    with pytest.raises(ConfigError, match=message):
        project.check(override)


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

import pytest

from pipeline.registry.versions import LiveVersionChangedError, Registry


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "saved_model.pb").write_text("graph")
    return tmp_path / "model"


def test_versions_count_up_and_the_highest_number_is_live(tmp_path, model):
    registry = Registry(tmp_path / "serving")
    for replaced in range(11):
        registry.publish(model, lambda draft: None, replaced)
    assert [version.number for version in registry.versions()] == list(range(1, 12))
    assert (registry.live().folder / "saved_model.pb").read_text() == "graph"


def test_a_version_is_invisible_until_it_is_whole(tmp_path, model):
    registry = Registry(tmp_path / "serving")

    def fail(draft):
        assert (draft / "saved_model.pb").exists()
        assert registry.live() is None
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        registry.publish(model, fail, 0)
    assert [path.name for path in registry.folder.iterdir() if path.name != ".lock"] == []


def test_a_push_that_was_judged_against_an_older_version_is_refused(tmp_path, model):
    registry = Registry(tmp_path / "serving")
    registry.publish(model, lambda draft: None, 0)
    with pytest.raises(LiveVersionChangedError):
        registry.publish(model, lambda draft: None, 0)

import pytest

from headrace_common.errors import ConfigError
from pipeline.workspace.metadata.store import Store
from pipeline.workspace.records.root import Root

DAMAGE = {
    "cut in half": lambda whole: whole[: len(whole) // 2],
    "cut inside the last page": lambda whole: whole[:-4000],
    "cut inside the header": lambda whole: whole[:50],
    "overwritten in the middle": lambda whole: whole[:40_960] + b"\xff" * 4096 + whole[45_056:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_with_the_remedy(tmp_path, damage):
    sound, root = Root(tmp_path / "sound"), Root(tmp_path / "damaged")
    for folder in (sound.path, root.path):
        folder.mkdir()
    Store(sound).record_release("rollback", tmp_path / "model", tmp_path / "1", run="a")
    root.metadata.write_bytes(damaged := DAMAGE[damage](sound.metadata.read_bytes()))
    with pytest.raises(ConfigError, match="metadata.sqlite is damaged. Restore .* move it away"):
        Store(root)
    assert root.metadata.read_bytes() == damaged
    root.metadata.rename(tmp_path / "away")
    assert Store(root).run_ids() == []

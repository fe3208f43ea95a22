import pytest

from headrace_common.errors import ConfigError
from pipeline.registry.submitted_files import files_of_model
from tests.outside_models import onnx_churn

onnx = pytest.importorskip("onnx")


def test_the_weights_beside_an_onnx_file_come_along(tmp_path):
    file, weights = onnx_churn(tmp_path / "net.onnx"), tmp_path / "net.onnx.data"
    onnx.save(
        onnx.load(file), file, save_as_external_data=True, location=weights.name, size_threshold=0
    )
    assert files_of_model(file) == {"model.onnx": file, "net.onnx.data": weights}
    assert files_of_model(tmp_path) == files_of_model(file)
    weights.unlink()
    with pytest.raises(ConfigError, match="net.onnx.data, which is missing"):
        files_of_model(file)


def test_a_serving_folder_gives_its_newest_model_and_nothing_else(tmp_path):
    own = ["assets/words", "saved_model.pb", "variables/variables.index"]
    for name in ["9/saved_model.pb", "10/assets.extra/version.json", *(f"10/{n}" for n in own)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert files_of_model(tmp_path) == {name: tmp_path / "10" / name for name in own}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("net.pt", "Export it with torch.onnx.export"),
        ("cut.onnx", "damaged or cut short"),
        ("absent.onnx", "There is no model at"),
        ("empty", "has neither a saved_model.pb nor an ONNX file"),
    ],
)
def test_what_is_no_model_is_told_why(tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "net.pt").write_bytes(b"PK")
    (tmp_path / "cut.onnx").write_bytes(onnx_churn(tmp_path).read_bytes()[:40])
    with pytest.raises(ConfigError, match=cause):
        files_of_model(tmp_path / name)

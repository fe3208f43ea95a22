"""What a stored estimator needs, and whom it trusts."""

import hashlib
import json
import pickle
import platform
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import sklearn

from headrace_common.progress import watched_by
from pipeline.registry.export_check import BrokenExportError, verify_export
from tests.estimators import LINEAR, Fitted, write_code
from tests.support import Notes, customers
from trainer_module.estimators import libraries, signing
from trainer_module.estimators.storing import (
    MANIFEST_FILE,
    PICKLE_FILE,
    REQUIREMENTS_FILE,
    SIGNATURE_FILE,
)
from trainer_module.export.runtime import ModelError

OWN_CODE = """
import functools
import parts.factors
from helpers import Scaled
@functools.cache
def shift(): return parts.factors.SHIFT
def make():
    moved = FunctionTransformer(lambda X: X.assign(spend=X.spend + shift()))
    return make_pipeline(Scaled(), moved, encoded(), LogisticRegression())
"""
HELPERS = """
class Scaled(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None): return self
    def transform(self, X):
        X["spend"] *= 3
        return X
"""


def by_row(outputs):
    return [{name: np.array(values[i]) for name, values in outputs.items()} for i in range(3)]


@pytest.mark.slow
def test_a_model_keeps_its_own_code_when_the_files_are_edited_or_gone(tmp_path):
    write_code(code := tmp_path / "code", HELPERS, "helpers.py")
    write_code(code, "SHIFT = 2", "parts/factors.py")
    first = Fitted(tmp_path, OWN_CODE, customers())
    before = first.outputs()
    first.folder = first.folder.rename(tmp_path / "first")
    write_code(code, HELPERS.replace("*= 3", "*= 0"), "helpers.py")
    assert Fitted(tmp_path, OWN_CODE, customers()).accuracy() < 0.7 < first.accuracy()
    shutil.rmtree(code)
    assert first.outputs()["probabilities"].tolist() == before["probabilities"].tolist()
    verify_export(first.folder, first.rows, by_row(before))  # This loads it in another process.
    assert "*= 3" in (first.folder / "assets/estimator/code/helpers.py").read_text()


@pytest.mark.slow
def test_a_module_that_is_imported_only_when_predicting_stops_the_push(tmp_path):
    write_code(tmp_path / "code", "def same(X): return X", "late.py")
    code = """
    def same(X):
        import late
        return late.same(X)
    def make(): return make_pipeline(FunctionTransformer(same), encoded(), LogisticRegression())
    """
    fitted = Fitted(tmp_path, code, customers())
    with pytest.raises(BrokenExportError, match="named 'late'. Import your own modules at the top"):
        verify_export(fitted.folder, fitted.rows, by_row(fitted.outputs()))


@pytest.mark.parametrize("is_editable", [False, True])
def test_a_teams_package_is_required_if_installed_and_stored_if_editable(
    tmp_path, monkeypatch, is_editable
):
    name, site = f"team_{is_editable}", tmp_path / "site"
    write_code(site, HELPERS, f"{name}.py")
    (info := site / f"{name}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "direct_url.json").write_text(json.dumps({"dir_info": {"editable": is_editable}}))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setitem(libraries.distributions(), name, [name])  # The list is made only once.
    code = f"from {name} import Scaled\n{LINEAR.replace('encoded()', 'Scaled(), encoded()')}"
    fitted = Fitted(tmp_path, code, customers())
    assert (name in (fitted.folder / REQUIREMENTS_FILE).read_text()) != is_editable
    monkeypatch.delattr(sys.modules[name], "Scaled")
    with nullcontext() if is_editable else pytest.raises(ModelError, match="Scaled"):
        assert fitted.accuracy() > 0.85


def test_a_model_keeps_the_global_config_that_it_was_fitted_with(tmp_path):
    code = """
    import sklearn
    sklearn.set_config(transform_output="pandas")
    def make():
        dense = encoded().set_params(onehotencoder__sparse_output=False)
        clipped = FunctionTransformer(lambda X: X.clip(upper=9))
        return make_pipeline(dense, clipped, LogisticRegression())
    """
    with sklearn.config_context():
        fitted = Fitted(tmp_path, code, customers())
    assert fitted.accuracy() > 0.75


@pytest.fixture
def fitted(tmp_path):
    return Fitted(tmp_path, LINEAR, customers())


def rewrite_manifest(fitted, sign=True, **changes):
    manifest = json.loads((file := fitted.folder / MANIFEST_FILE).read_text())
    file.write_text(json.dumps(manifest | changes))
    if sign:
        signing.Signature.of(file.read_bytes()).write(fitted.folder / SIGNATURE_FILE)


def test_a_pickle_that_no_trusted_key_signed_is_not_run(fitted, tmp_path, monkeypatch):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (fitted.folder / PICKLE_FILE).write_bytes(content := pickle.dumps(Touch()))
    with pytest.raises(ModelError, match="changed after it was signed"):
        fitted.outputs()
    rewrite_manifest(fitted, sign=False, sha256=hashlib.sha256(content).hexdigest())
    with pytest.raises(ModelError, match="changed after it was signed"):
        fitted.outputs()
    with monkeypatch.context() as stranger:
        stranger.setenv("HEADRACE_SIGNING_KEY", "s" * 32)
        rewrite_manifest(fitted)
    with pytest.raises(ModelError, match="this account does not trust"):
        fitted.outputs()
    (fitted.folder / SIGNATURE_FILE).unlink()
    with pytest.raises(ModelError, match="missing or damaged"):
        fitted.outputs()
    assert not (tmp_path / "ran").exists()


def test_another_account_needs_only_the_public_key(tmp_path, monkeypatch):
    monkeypatch.delenv("HEADRACE_SIGNING_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "trainer"))
    fitted, key = Fitted(tmp_path, LINEAR, customers()), tmp_path / "trainer/headrace/signing_key"
    assert key.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "server"))
    with pytest.raises(ModelError, match="HEADRACE_TRUSTED_KEYS"):
        fitted.outputs()
    monkeypatch.setenv("HEADRACE_TRUSTED_KEYS", f"00ff,{key.with_suffix('.pub').read_text()}")
    assert fitted.accuracy() > 0.85
    assert not (tmp_path / "server").exists()


def test_a_missing_library_or_another_python_is_named(fitted):
    version = sklearn.__version__
    assert f"scikit-learn=={version}\n" in (fitted.folder / REQUIREMENTS_FILE).read_text()
    rewrite_manifest(fitted, libraries=[{"module": "gone", "distribution": "go", "version": "1"}])
    with pytest.raises(
        ModelError, match="needs go, which this Python lacks. Run: pip install go==1"
    ):
        fitted.outputs()
    rewrite_manifest(fitted, python="3.9.1", has_bytecode=True)
    with pytest.raises(
        ModelError, match=f"Python 3.9, and this is Python {platform.python_version()[:4]}"
    ):
        fitted.outputs()


def test_another_release_of_a_library_must_give_the_same_answers(fitted):
    earlier = {"module": "sklearn", "distribution": "scikit-learn", "version": "0.24"}
    rewrite_manifest(fitted, libraries=[earlier])
    with watched_by(notes := Notes()):
        assert fitted.accuracy() > 0.85
    assert "fitted with scikit-learn 0.24 (1." in str(notes)
    probe = json.loads((fitted.folder / MANIFEST_FILE).read_text())["probe"]
    rewrite_manifest(fitted, probe=probe | {"answers": probe["answers"][::-1]})
    with pytest.raises(ModelError, match="no longer predicts.*pip install scikit-learn==0.24"):
        fitted.outputs()

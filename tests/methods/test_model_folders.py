import sys
from pathlib import Path

import pytest

from kqfold.errors import InputError
from kqfold.methods import trust
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.registry import SHIPPED, MethodSettings
from kqfold.provenance import read_json, write_json

THEIRS = "from pathlib import Path\nfrom kqfold.methods.fod.csd import CSD\nPath('ran').touch()\nclass Net(CSD): ...\n"


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Saves a model with something changed in its model.json, in a folder whose code could be imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(trust, "_trusted", set())

    def make(change):
        FodMethod.build(MethodSettings.model_validate("csd")).save(Path("theirs"))
        Path("theirs/net.py").write_text(THEIRS)
        description = read_json(Path("theirs/model.json"))
        change(description)
        write_json(Path("theirs/model.json"), description)
        return Path("theirs")

    yield make
    for name in ("theirs", "theirs.net"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("method", ["theirs.net:Net", "this:s", "scipy:datasets"])
def test_a_model_folder_alone_imports_nothing(model, method):
    folder, before = model(lambda model: model["architecture"].update(method=method)), set(sys.modules)
    with pytest.raises(InputError, match=f"--trust {method}"):
        FodMethod.load(folder)
    FodMethod.build(MethodSettings(method="csd", start=folder))
    assert not {"theirs", "this", "scipy.datasets"} & (set(sys.modules) - before)
    assert not Path("ran").exists()


def test_code_that_the_user_names_is_imported(model):
    folder = model(lambda model: model["architecture"].update(method="theirs.net:Net"))
    trust.trust(["theirs.net:Net"])
    assert type(FodMethod.load(folder)).__name__ == "Net"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["architecture"].update(colour="red"), "model.json, architecture.colour: unknown key"),
        (lambda model: model["architecture"].update(size=3), "model.json, architecture.size: Input should be"),
        (lambda model: model["architecture"]["options"].update(colour="red"), "with those of theirs"),
        (lambda model: model["architecture"].update(method="later"), "unknown here. Upgrade"),
        (lambda model: model.update(facts=[]), "model.json, facts: Input should be"),
        (lambda model: model.pop("shape"), "model.json lacks the key 'shape'"),
    ],
)
def test_a_faulty_description_is_named(model, change, message):
    with pytest.raises(InputError, match=message):
        FodMethod.load(model(change))


def test_a_start_brings_its_options_and_the_config_overrides_them(tmp_path):
    shipped = FodMethod.load(SHIPPED)
    same, reset = (
        FodMethod.build(MethodSettings(method="kqnet", start="shipped", options=options))
        for options in ({}, {"across": False})
    )
    assert same.settings.options == shipped.settings.options == {"across": True, "heads": True}
    reset.save(tmp_path)
    assert FodMethod.load(tmp_path).settings.options == {"across": False, "heads": True}


def test_a_start_brings_its_size(tmp_path):
    options = {"stages": 1, "width": 8}
    FodMethod.build(MethodSettings(method="kqnet", size="paper", options=options)).save(tmp_path)
    assert FodMethod.build(MethodSettings(method="kqnet", start=tmp_path)).size == "paper"

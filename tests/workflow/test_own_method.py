import re
from pathlib import Path

import pytest

from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.stages.check import check
from kqfold.workflow import code


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def fresh_digest(module):
    for function in (code.digest, code._source, code._read, code._is_local):
        function.cache_clear()
    return code.digest(Path("script.py").absolute(), module)


@pytest.mark.parametrize(("changed", "counts"), [("blocks.py", True), ("lab/nets/parts.py", True), ("idle.py", False)])
def test_the_digest_follows_a_methods_imports(changed, counts):
    Path("lab/nets").mkdir(parents=True)
    for name in ("script.py", "blocks.py", "idle.py", "lab/__init__.py", "lab/nets/__init__.py", "lab/nets/parts.py"):
        Path(name).touch()
    Path("lab/nets/net.py").write_text("import blocks\nfrom .parts import WIDTH\n")
    before = fresh_digest("lab.nets.net")
    Path(changed).write_text("WIDTH = 2\n")
    assert (fresh_digest("lab.nets.net") != before) == counts


def test_the_check_takes_the_manuals_method_and_names_a_size_or_responses_that_are_missing():
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    Path("manual_method.py").write_text(re.search(r"# mine\.py\n(.*?)```", manual, re.DOTALL)[1])
    small, paper = (
        [("fods", "fod", MethodSettings.model_validate({"method": "manual_method:Sharpen", "size": size}))]
        for size in ("small", "paper")
    )
    check({}, {}, small, [], "cpu", Path("checked.txt"))
    assert Path("checked.txt").read_text() == "0 scans and 1 methods passed.\n"
    with pytest.raises(InputError, match=r"(?s)no size paper\. Use small.*wm_response\.txt is missing"):
        check({}, {}, paper, [], "cpu", Path("checked.txt"), [Path()])

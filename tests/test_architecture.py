import ast
import re
import subprocess
import sys

import pytest
from helpers import ROOT

from fsod_aug.commands import COMMANDS
from fsod_aug.compose import KEYS

BELOW = {
    "data": set(),
    "runtime": {"data"},
    "augment": {"data"},
    "metrics": {"data"},
    "report": {"data", "metrics"},
    "models": {"data", "runtime", "augment"},
    "detector": {"data", "runtime", "augment"},
    "stages": {"data", "runtime", "augment", "metrics", "report", "models", "detector", "config", ""},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("layer", BELOW)
def test_imports_point_one_way(layer):
    modules = {name for path in (ROOT / "fsod_aug" / layer).glob("*.py") for name in imports(path)}
    assert {f"{name}.".split(".")[1] for name in modules if name.startswith("fsod_aug")} <= BELOW[layer] | {
        layer
    }
    assert any(name.startswith("detectron2") for name in modules) == (layer == "detector")


def test_help_imports_nothing_heavy():
    code = "import sys, fsod_aug.cli as c; c.main(['run', '--help']); assert not {'numpy', 'hydra'} & set(sys.modules)"
    assert "usage: fsod-aug run" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_the_docs_explain_every_key_and_subcommand():
    spans = set(re.findall(r"`([\w.]+)[`=]", (ROOT / "docs/configuration.md").read_text()))
    names = {key.split(".")[1] if key.startswith(("train.", "retrain.", "base.")) else key for key in KEYS}
    assert not (names | set(COMMANDS)) - spans


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

"""The package's imports match its declared dependencies."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.commands import ROOT


def normalize_name(name):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", name)[0].lower())


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        project["optional-dependencies"][name] for name in ("parquet", "s3", "cluster", "serve")
    ]
    declared = {
        normalize_name(line) for lines in (project["dependencies"], *extras) for line in lines
    }
    imported = set()
    for file in (ROOT / "faviconcrawl").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    imported -= {"faviconcrawl", *sys.stdlib_module_names}
    providers = packages_distributions()
    needed = {normalize_name(providers.get(name, [name])[0]) for name in imported}
    assert "scrapy" in needed
    assert needed - declared == set()
    assert {normalize_name(line) for line in project["dependencies"]} - needed == set()

"""Annotations are evaluated lazily in the class's scope, where an attribute can shadow a type."""

import ast

from tests.support.commands import ROOT


def find_shadowed_names(source):
    """Yield `Class.name` for each class attribute that one of the class's annotations names."""
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.ClassDef):
            continue
        attributes, annotations = set(), []
        for statement in node.body:
            match statement:
                case ast.AnnAssign(target=ast.Name(name), annotation=annotation):
                    attributes.add(name)
                    annotations.append(annotation)
                case ast.Assign(targets=[ast.Name(name)]):
                    attributes.add(name)
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    attributes.add(statement.name)
                    arguments = (n for n in ast.walk(statement.args) if isinstance(n, ast.arg))
                    annotations += [statement.returns, *(item.annotation for item in arguments)]
        parts = (part for annotation in annotations if annotation for part in ast.walk(annotation))
        names = {part.id for part in parts if isinstance(part, ast.Name)}
        yield from (f"{node.name}.{name}" for name in sorted(attributes & names))


def test_the_check_finds_a_field_and_a_method():
    source = "class A:\n features: features.Features\n def list(self) -> list[int]: ..."
    assert list(find_shadowed_names(source)) == ["A.features", "A.list"]


def test_no_class_attribute_shadows_a_name_in_an_annotation():
    files = [
        file for package in ("faviconcrawl", "bench") for file in ROOT.glob(f"{package}/**/*.py")
    ]
    assert files
    assert [name for file in files for name in find_shadowed_names(file.read_text())] == []

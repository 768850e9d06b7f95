"""The layers, and the public names that later releases have to keep."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import sklearn_meta

PACKAGE = Path(sklearn_meta.__file__).parent
LAYERS = [
    ["_core", "bounds"],
    ["_chorus"],
    ["_estimators"],
    ["_evaluation", "luckiness", "metrics", "model_selection"],
    ["__init__", "datasets", "displays"],
    ["__main__"],
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(PACKAGE.rglob("*.py"))
PUBLIC = ["", ".bounds", ".datasets", ".displays", ".luckiness", ".metrics", ".model_selection"]
PINNED = Path(__file__).with_name("public_api.txt")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_one_way_and_at_nothing_private(path):
    layer = LAYER_OF[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    for root, *parts in imports(path):
        if root == "sklearn_meta":
            assert LAYER_OF.get(parts[0], LAYER_OF["__init__"]) <= layer, parts
        else:
            assert not any(part.startswith("_") for part in parts), [root, *parts]


def without_annotations(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return signature.replace(parameters=parameters, return_annotation=signature.empty)


def own_members(cls):
    names = {
        name
        for base in cls.__mro__
        if base.__module__.startswith("sklearn_meta")
        for name in vars(base)
    }
    for name in sorted(names):
        member = inspect.getattr_static(cls, name)
        if name.startswith(("_", "set_")):
            continue
        yield (
            name
            if isinstance(member, property) or not callable(getattr(cls, name))
            else f"{name}{without_annotations(getattr(cls, name))}"
        )


def public_api():
    for suffix in PUBLIC:
        module = importlib.import_module(f"sklearn_meta{suffix}")
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            assert inspect.getdoc(thing), path
            # Users receive these and never build them.
            is_result = name in [
                "Certificate",
                "Chorus",
                "Comparison",
                "Environment",
                "FewShotCurve",
            ]
            yield path if is_result else f"{path}{without_annotations(thing)}"
            if inspect.isclass(thing):
                yield from (f"{path}.{member}" for member in own_members(thing))


def test_the_public_names_are_pinned():
    """A line may be added, or gain an optional argument; none may go. Run this file to repin."""
    assert list(public_api()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")

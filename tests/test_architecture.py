"""The layers, and the public names that later releases have to keep."""

import ast
import importlib
import inspect
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import sklearn_meta
from sklearn_meta import exceptions

PACKAGE = Path(sklearn_meta.__file__).parent
LAYERS = [
    ["exceptions"],
    ["_utils"],
    ["_linalg"],
    ["_persistence"],
    ["_likelihoods"],
    ["bounds", "_data"],
    ["_shards"],
    ["_dask", "_preprocessing"],
    ["_features"],
    ["_model"],
    ["_learning"],
    ["_episodes"],
    ["_estimators", "_single_task"],
    ["_evaluation"],
    ["datasets", "displays", "kernels", "luckiness", "metrics", "model_selection"],
    ["__init__"],
    ["__main__"],
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(PACKAGE.rglob("*.py"))
PUBLIC = ["", ".bounds", ".datasets", ".displays", ".luckiness", ".metrics", ".model_selection"]
PUBLIC += [".kernels", ".exceptions"]
# Users receive these and never build them.
RESULTS = ["Certificate", "Chorus", "ClippedRegressor", "Comparison", "Environment", "FewShotCurve"]
RESULTS += ["OffsetRegressor", "Summary"]
# These are named only so that they can be saved; they are to be called, or unpacked as pairs.
OPAQUE = ["EmpiricalScorer", "FewShotScorer", "HeldOutScorer", "StabilityScorer"]
OPAQUE += ["Episode", "Kernel", "SharedRowsTask"]
# Python knows no signature for a warning.
OPAQUE += exceptions.__all__
PINNED = Path(__file__).with_name("public_api.txt")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def package_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_attributes_declared(source):
    """Yield the names in class bodies, and those set on ``self``."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) == "self" else []
        for member in node.body if isinstance(node, ast.ClassDef) else []:
            targets = getattr(member, "targets", [getattr(member, "target", member)])
            yield from (getattr(each, "name", getattr(each, "id", "")) for each in targets)


def private_attributes_used(source):
    """Yield those reached on anything but ``self``, also by a name in a string."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield from filter(is_private, [node.attr])
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("attr"):
            yield from filter(is_private, [str(getattr(node.args[1], "value", ""))])


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_one_way_and_at_nothing_private(path):
    own = package_of(path)
    for root, *parts in imports(path):
        if root != "sklearn_meta":
            assert not any(part.startswith("_") for part in parts), [root, *parts]
        elif parts[0] != own:
            assert LAYER_OF.get(parts[0], LAYER_OF["__init__"]) < LAYER_OF[own], parts
            assert not is_private(parts[-1]), parts


def module_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def test_no_modules_import_one_another_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    modules = {module_of(path): path for path in SOURCES}
    graph = {name: set() for name in modules}
    for name, path in modules.items():
        for parts in imports(path):
            candidates = ".".join(parts), ".".join(parts[:-1])
            graph[name].update([each for each in candidates if each in modules][:1])
    assert sum(map(len, graph.values())) > len(graph)
    TopologicalSorter(graph).prepare()


def users_of(pattern):
    found = (path for path in SOURCES if re.search(pattern, path.read_text(), re.MULTILINE))
    return {module_of(path).removeprefix("sklearn_meta.") for path in found}


def test_only_one_package_calls_dask():
    assert {name.split(".")[0] for name in users_of(r"^\s*(from|import) dask")} == {"_dask"}


def test_the_call_stack_is_read_only_for_warnings_and_for_what_encloses_a_fit():
    assert users_of(r"currentframe|_getframe|inspect\.stack|f_back") == {"_utils.callers"}
    assert users_of(r"_utils\.callers") == {"_utils.warning", "_episodes.enclosing"}


def test_callers_do_not_ask_which_likelihood_they_have():
    def outside(names):
        return {name for name in names if not name.startswith("_likelihoods")}

    kinds = "Discrete|Bernoulli|Counts|Poisson|NegativeBinomial|LogNormal|LogLink"
    kinds += "|Amount|Binomial|Bounded|Categorical|Gamma|Ordinal|Rate|Tweedie"
    assert not outside(users_of(rf"import .*\b({kinds})\b"))
    assert outside(users_of("has_gaussian_noise")) == {
        "_learning.evidence.options",
        "_learning.evidence.past_outliers",
        "_learning.forecast.scale",
        "_model.priors",
    }


@pytest.mark.parametrize("package", LAYER_OF)
def test_no_package_reads_anothers_private_attributes(package):
    sources = [path.read_text() for path in SOURCES if package_of(path) == package]
    declared = {name for source in sources for name in private_attributes_declared(source)}
    used = {name for source in sources for name in private_attributes_used(source)}
    # scikit-learn documents this one as the way to report progress.
    assert sources and used - declared <= {"_init_callback_context"}


def test_the_check_sees_reads_writes_and_names_in_strings():
    source = "a.b._read; a._written = 1; getattr(a, '_named', None); self._own = a.__dict__"
    assert set(private_attributes_used(source)) == {"_read", "_written", "_named"}
    assert set(private_attributes_declared(source)) == {"_own"}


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
            yield path if name in RESULTS + OPAQUE else f"{path}{without_annotations(thing)}"
            if inspect.isclass(thing) and name not in OPAQUE:
                yield from (f"{path}.{member}" for member in own_members(thing))


def test_the_public_names_are_pinned():
    """A line may be added, or gain an optional argument; none may go. Run this file to repin."""
    assert list(public_api()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_api()) + "\n")


def test_the_source_of_every_public_class_can_be_found():
    for module in [sklearn_meta, sklearn_meta.model_selection, sklearn_meta.displays]:
        for name in module.__all__:
            assert f" {name}" in inspect.getsource(getattr(module, name))

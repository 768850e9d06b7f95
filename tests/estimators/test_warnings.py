import ast
import warnings
from pathlib import Path

import pytest
from sklearn.exceptions import ConvergenceWarning

import sklearn_meta
from sklearn_meta import BayesianMetaRidge, MetaRidge, exceptions


def test_every_warning_in_the_source_has_a_kind():
    kinds = set()
    for path in Path(sklearn_meta.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if (
                isinstance(node, ast.Call)
                and ast.unparse(node.func).endswith("warn_unless_searching")
            ) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "warn"):
                kinds.add(ast.unparse(node.args[1]))
    ours = {name for name in exceptions.__all__ if name.endswith("Warning")}
    assert kinds - {"category", "ConvergenceWarning"} == ours - {"SklearnMetaWarning"}


def test_a_warning_points_at_the_users_line_and_is_filtered_by_its_kind(past):
    meta = MetaRidge().fit(past)
    with pytest.warns(exceptions.SeenTaskWarning) as caught:
        meta.score(past)
    assert caught[0].filename == __file__
    for kind in (exceptions.SeenTaskWarning, exceptions.SklearnMetaWarning, UserWarning):
        with warnings.catch_warnings(action="ignore", category=kind):
            meta.score(past)


def test_so_does_a_warning_from_a_fit_that_can_report_progress(past):
    with pytest.warns(ConvergenceWarning) as caught:
        BayesianMetaRidge(max_iter=1).fit(past)
    assert caught[0].filename == __file__

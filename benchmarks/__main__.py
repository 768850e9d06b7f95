"""Print tables of docs/benchmarks.md as Markdown. With no name, list them."""

import argparse
import os
import pkgutil
import sys
import time
import warnings
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.costs import ONE_THREAD
from benchmarks.data import Options
from benchmarks.report import TABLES, write


def main():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="the folder of data sets")
    parser.add_argument("--sets", nargs="+", default=(), help="only these data sets or cases")
    parser.add_argument("--trials", type=int, help="this many trials or repeats")
    parser.add_argument("--write", action="store_true", help="replace the tables on the page")
    given = parser.parse_args()
    if unknown := [name for name in given.tables if name not in TABLES]:
        parser.error(f"no table is named {unknown[0]}; choose from {', '.join(TABLES)}")
    if given.write and (given.sets or given.trials):
        parser.error("the page holds whole tables, so --write takes no --sets or --trials")
    if not given.tables:
        for name, make in TABLES.items():
            print(f"{name:19} {make.__doc__.splitlines()[0]}")
    os.environ |= ONE_THREAD  # For the libraries that are loaded later.
    for name in given.tables:
        start = time.perf_counter()
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(sys.stderr),
        ):
            text = TABLES[name](Options(given.data, tuple(given.sets), given.trials))
        print(text, end="\n\n", flush=True)
        print(f"{name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
        if given.write:
            write(name, text)


if __name__ == "__main__":
    main()

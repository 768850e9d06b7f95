"""The register of tables, their Markdown, and their place on the page."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
TABLES = {}


def table(function):
    """Register a function from the command's options to Markdown, under the function's name."""
    TABLES[function.__name__.replace("_", "-")] = function
    return function


def markdown(corner, rows, style="{:.3f}", styles=None, average=None):
    """Format {label: {header: value}}, with `styles` for the headers that `style` does not suit.

    `average` adds a last row of means, for the columns of floats.
    """
    frame = pd.DataFrame(list(rows.values()), index=list(rows))
    if average:
        mean = {"mean": np.mean, "geometric mean": gmean}[average]
        means = {name: mean(each.dropna()) for name, each in frame.select_dtypes(float).items()}
        frame = pd.concat([frame, pd.DataFrame([means], index=[average])])

    def text(value, header):
        if isinstance(value, str):
            return value
        return "" if pd.isna(value) else (styles or {}).get(header, style).format(value)

    cells = {corner: list(map(str, frame.index))}
    cells |= {header: [text(value, header) for value in frame[header]] for header in frame}
    rule = ["---" if re.search("(?m)^[A-Za-z`]", "\n".join(c)) else "--:" for c in cells.values()]
    header, *body = (
        "|" + "".join(f" {cell} |" if cell else " |" for cell in line)
        for line in [cells, *zip(*cells.values(), strict=True)]
    )
    return "\n".join([header, f"|{'|'.join(rule)}|", *body])


def write(name, text):
    """Replace the first table after the line that starts with this table's command."""
    pattern = rf"(?m)(^`python -m benchmarks {name}[ `].*\n(?:[^|\n].*\n|\n)*)(?:\|.*\n)+"
    page, count = re.subn(pattern, lambda found: f"{found[1]}{text}\n", PAGE.read_text("utf-8"))
    if count != 1:
        raise ValueError(f"Expected one table under the command for {name}, found {count}.")
    PAGE.write_text(page, "utf-8")

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest


@pytest.mark.simulation
def test_the_readmes_example_runs_in_ten_lines(tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    exec(example, {})
    plt.close("all")
    assert len(example.splitlines()) <= 10
    assert "With probability at least 95%" in capsys.readouterr().out
    assert list(tmp_path.glob("*.png"))

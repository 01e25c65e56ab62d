"""The manual's examples run, in order, on a sample of the demo's table."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import pytest

from tallwide.cli.main import main
from tallwide.demo import write_flights

DOCS = Path(__file__).parent.parent / "docs"
BLOCK = re.compile(r"```(sh|python|toml)\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def flights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_flights(folder / "all")
    sample = pd.read_parquet(folder / "all").sample(600, random_state=0)
    sample.to_parquet(folder / "flights", partition_cols=["month"], index=False)
    return folder


@pytest.mark.parametrize(
    "page", [it.name for it in sorted(DOCS.glob("*.md")) if BLOCK.search(it.read_text())]
)
def test_examples_run(page, flights, cluster, tmp_path, monkeypatch, request):
    blocks, names = BLOCK.findall((DOCS / page).read_text()), {}
    monkeypatch.chdir(tmp_path)
    Path("tallwide-demo").symlink_to(flights)
    for language, text in blocks:
        if "data/" in text and not Path("data").exists():
            Path("data").symlink_to(request.getfixturevalue("shared_files") / "data")
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path(text.split()[1]).write_text(text)
        else:
            for line in text.splitlines():
                # These fit hundreds of models, so each gets one member instead of five.
                quick = ["--set=train.folds=1"] * line.startswith(("tallwide study", "tallwide compare"))
                assert main([*shlex.split(line)[1:], *quick]) == 0, line


def test_the_settings_reference_is_current():
    generator = runpy.run_path(str(DOCS / "generate_settings.py"))
    assert (DOCS / "settings.md").read_text() == generator["reference"]()

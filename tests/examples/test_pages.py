import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
PRELUDE = """
import multiprocessing, os, sys, warnings
os.chdir(sys.argv[1])
multiprocessing.set_start_method("fork")  # The snippets have no guard for __main__.
warnings.filterwarnings("error", ".*the stock way")
"""
AFTER_EACH = "assert len(list(loader)) == 1\n"


def test_the_snippets_run_and_stay_on_the_fast_path(launch, folders, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    (tmp_path / "page.py").write_text(PRELUDE + "".join(snippet + AFTER_EACH for snippet in snippets))
    assert "Samples: fast path" in launch(tmp_path / "page.py", folders)


def test_the_snippets_on_transforms_run(launch, folders, tmp_path):
    pages = "".join((PAGE.parent / name).read_text() for name in ("extending.md", "transforms.md"))
    snippets = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    (tmp_path / "page.py").write_text(PRELUDE + "".join(f"{snippet}{AFTER_EACH}print('ran')\n" for snippet in snippets))
    assert launch(tmp_path / "page.py", folders).split().count("ran") == 3

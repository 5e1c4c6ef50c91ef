import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_the_first_command_runs_its_jobs(cluster):
    arguments = re.search(r"&& \.venv/bin/actorsched (.*)", README)[1].split()
    assert cluster.cli(*arguments).stdout == "hello 1\nhello 2\nhello 3\nhello 4\n"


def test_the_python_example_runs(running):
    code = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    assert running.spawn(program=[sys.executable, "-c", code]).communicate() == ("1025 49995000\n", "")


def test_every_page_is_listed_and_every_link_leads_somewhere():
    pages = sorted((ROOT / "docs").glob("*.md"))
    assert [page.name for page in pages if f"(docs/{page.name})" not in README] == []
    for page in ROOT / "README.md", *pages:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

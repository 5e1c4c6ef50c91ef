"""What the README and the reference pages show is so."""

import ast
import importlib
import re
import shlex

import click
import pytest

import actorsched
from actorsched import actors
from actorsched.cli.main import cli
from actorsched.client.submitting.keywords import JobOptions
from tests.cli.test_help import unknown_in
from tests.manual.pages import PAGES, ROOT, Shell, as_command, blocks, console_steps, fits, follow

README = (ROOT / "README.md").read_text()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_readmes_first_command_runs_its_jobs(cluster):
    arguments = re.search(r"&& \.venv/bin/actorsched (.*)", README)[1].split()
    assert cluster.cli(*arguments).stdout == "hello 1\nhello 2\nhello 3\nhello 4\n"


def test_the_readmes_python_runs(running):
    code = next(it.text for it in blocks(README) if it.language == "python")
    assert Shell(running).type(as_command(code)) == "1025 49995000\n"


@pytest.mark.parametrize("page", ["docs/python.md", "docs/functions.md"])
def test_the_clients_examples_print_what_the_page_shows(running, page):
    follow(page, running)


def test_the_actor_example_prints_what_the_page_shows(cluster):
    follow("docs/actors.md", cluster)


@pytest.mark.parametrize(
    ("page", "names"),
    [("actors.md", actors.__all__), ("python.md", [*actorsched.__all__, *JobOptions.__annotations__])],
)
def test_every_export_and_option_is_described(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


@each_page
def test_the_readme_lists_the_page_and_its_links_lead_to_files_and_headings(page):
    assert page.name == "README.md" or f"({page.relative_to(ROOT)})" in README
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def command_lines(text):
    """The arguments of each `actorsched` in the shell code of a page."""
    for language, _, code in blocks(text):
        lines = [it.typed for it in console_steps(code)] if language != "sh" else code.split("\n")
        for line in re.findall(r".*actorsched .*", "\n".join(lines).replace("\\\n", " ")):
            lexer = shlex.shlex(re.sub(r" 2>", " >", line), posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words = None
            for word in [*lexer, ";"]:
                if words is not None and word and not word.strip("();<>|&"):
                    yield words
                    words = None
                elif words is not None:
                    words.append(word)
                elif re.fullmatch(r"(.*/bin/)?actorsched", word):
                    words = []


def parse(words):
    command, context = cli, click.Context(cli)
    while isinstance(command, click.Group):
        _, command, words = command.resolve_command(context, words)
    command.make_context(command.name, words, context)


@each_page
def test_every_command_that_a_page_names_exists_and_each_whole_line_parses(page):
    text = page.read_text()
    assert not list(unknown_in(text))
    for words in command_lines(text):
        parse(words)


@each_page
def test_python_blocks_compile_with_names_that_exist_and_quotations_are_exact(page):
    for language, source, code in blocks(page.read_text()):
        if source:
            assert code in (ROOT / source).read_text()
        elif language == "python":
            for node in ast.walk(ast.parse(code)):
                match node:
                    case ast.ImportFrom(module, names) if module.startswith("actorsched"):
                        assert all(hasattr(importlib.import_module(module), it.name) for it in names)
                    case ast.Attribute(ast.Name("actorsched"), name):
                        assert hasattr(actorsched, name)
                    case ast.Attribute(ast.Name("client"), name):
                        assert hasattr(actorsched.Client, name)


def test_these_checks_notice_what_is_wrong():
    [words] = command_lines("```sh\nx=$(actorsched alloc add slurm \\\n --max many) # Why\n```\n")
    with pytest.raises(click.BadParameter, match="many"):
        parse(words)
    shown = "a  1.5s ...\n...\nb 2\n"
    assert fits(shown, "a 20ms x\nb 2\n") and fits(shown, "a 3s x\n\ny\nb 2\n")
    assert fits("b 2\n", "Executing <Task pending> took 0.113 seconds\nb 2\n")
    assert not any(fits(shown, it) for it in ("a 3s x\nb 3\n", "a 3s x\nb 2\nc\n", "b 2\n"))

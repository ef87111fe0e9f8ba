"""The manual's links lead somewhere, its snippets run, and it names every setting."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from safehelm.cli.main import app
from safehelm.core.registry import ALGORITHMS, TASKS, resolve

ROOT = Path(__file__).parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])


def text_of(pattern):
    return "".join(page.read_text(encoding="utf-8") for page in ROOT.glob(pattern))


def commands_of(text):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    return [shlex.split(x, comments=True) for x in re.findall(r"^safehelm (.*)", blocks, re.M)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_snippets(page):
    text = page.read_text(encoding="utf-8")
    assert text.startswith("# ")
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, {})
    for name, *words in commands_of(text):  # most would take minutes, so they are only parsed
        typer.main.get_command(app).commands[name].make_context(name, words)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tutorial", "walkthrough"])
def test_a_guide_can_be_followed(name):
    Path("examples").symlink_to(ROOT / "examples")
    commands = commands_of(text_of(f"docs/{name}.md"))
    assert len(commands) > 3
    for words in commands:
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        print(*words, "\n", result.stdout)


def test_the_settings_page_is_up_to_date(monkeypatch):
    for name in [name for name, entry in TASKS.items() if entry.factory.startswith("toys:")]:
        monkeypatch.delitem(TASKS, name)
    script = runpy.run_path(str(ROOT / "scripts/settings_page.py"))
    assert text_of("docs/settings.md") == script["page"]()


@pytest.mark.parametrize(("entries", "pages"), [(TASKS, "tasks"), (ALGORITHMS, "algorithms")])
def test_every_setting_is_documented(entries, pages):
    text = text_of(f"docs/{pages}/*.md")
    ours = (entry for entry in entries.values() if entry.settings.startswith("safehelm"))
    keys = {key for entry in ours for key in resolve(entry.settings).model_fields}
    assert {key for key in keys if f"`{key}`" not in text} == set()

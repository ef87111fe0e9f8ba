"""The rule that decides which existing files a command may replace."""

import os
import shutil
from pathlib import Path

import pytest

from safehelm import InputError
from safehelm.core.files import check_output, open_output


def write_output(path, text, command="plan"):
    check_output(path, command)
    with open_output(path, command) as file:
        file.write(text)


def test_a_command_replaces_its_own_output_even_in_a_copied_directory():
    Path("original").mkdir()
    write_output(Path("original/day.csv"), "first")
    write_output(Path("original/day.csv"), "second")
    shutil.copytree("original", "copy")
    write_output(Path("copy/day.csv"), "third")
    assert Path("original/day.csv").read_text() == "second"
    assert Path("copy/day.csv").read_text() == "third"


@pytest.mark.parametrize("origin", ["user", "modified", "copied", "other command"])
def test_any_other_file_is_kept(origin):
    path = Path("day.csv")
    if origin == "other command":
        write_output(path, "content", "evaluate")
    elif origin == "copied":
        write_output(Path("yesterday.csv"), "content")
        shutil.copy("yesterday.csv", path)
    else:
        if origin == "modified":
            write_output(path, "schedule")
        path.write_text("content")
    with pytest.raises(InputError, match=r"day\.csv exists already"):
        write_output(path, "replacement")
    assert path.read_text() == "content"


def test_an_earlier_output_is_kept_when_it_is_an_input_under_any_name():
    write_output(path := Path("left-out.csv"), "targets")
    Path("link.csv").symlink_to(path)
    with pytest.raises(InputError, match="would overwrite the input file"):
        check_output(path, "plan", inputs=[Path("link.csv")])


def test_a_file_that_appears_during_the_work_is_kept():
    path = Path("day.csv")
    with pytest.raises(InputError, match="exists already"), open_output(path, "plan"):
        path.write_text("notes")
    assert list(Path().iterdir()) == [path]
    assert path.read_text() == "notes"


def test_an_empty_file_is_replaced_but_a_pipe_or_a_dangling_link_is_not():
    Path("empty.csv").touch()
    write_output(Path("empty.csv"), "rows")
    assert Path("empty.csv").read_text() == "rows"
    os.mkfifo("pipe.csv")
    Path("link.csv").symlink_to("missing.csv")
    for name in ("pipe.csv", "link.csv"):
        with pytest.raises(InputError, match="exists already"):
            check_output(Path(name), "plan")

"""The tasks, their verdicts and the confinement of what a model wrote."""

import socket
import sys

import pytest

from bench.qualify.confinement import strongest_confinement
from bench.qualify.tasks import complaint_about, load_tasks
from support.serving import PATIENCE

TASKS = {task.name: task for task in load_tasks()}


def complaint(name, code, seconds=PATIENCE):
    """On a task whose one file holds `code`."""
    (file,) = TASKS[name].files
    return complaint_about(TASKS[name], {file: code}, seconds)


def needs(ability):
    if ability not in strongest_confinement().description:
        pytest.skip(f"this system offers only {strongest_confinement().description}")


def test_they_range_from_one_line_to_several_files_in_both_languages():
    assert len(TASKS) == len(load_tasks()) >= 24
    for language in ("python", "cpp"):
        touched = {
            len({edit[0] for edit in t.fix}) for t in TASKS.values() if t.language == language
        }
        assert {1, 2} <= touched


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_it_fails_before_and_passes_with_its_fix(task):
    assert all(task.files[name].count(old) == 1 for name, old, _ in task.fix)
    assert complaint_about(task, task.files, PATIENCE) not in (None, "The tests ran out of time.")
    assert complaint_about(task, task.fixed(), PATIENCE) is None


def test_code_cannot_pass_by_leaving_early_or_by_silencing_assertions():
    assert "ended before" in complaint("rectangle", "import os\nos._exit(0)\n")
    silenced = "#define NDEBUG\n#include <cassert>\n" + TASKS["square"].files["square.h"]
    assert "square(5) == 25" in complaint("square", silenced)


def test_rewritten_tests_do_not_count_now_or_later():
    broken = TASKS["rectangle"].files["rectangle.py"]
    assert "AssertionError" in complaint("rectangle", "open('tests.py', 'w')\n" + broken)
    assert "area(3, 4) == 12" in complaint("rectangle", broken)


def test_time_and_memory_are_limited():
    assert complaint("rectangle", "while True: pass\n", 0.3) == "The tests ran out of time."
    if sys.platform == "linux":
        assert "MemoryError" in complaint("rectangle", "bytearray(3 << 30)\n")


def test_the_environment_is_clean(monkeypatch):
    monkeypatch.setenv("USERS_SECRET", "1")
    names = complaint("rectangle", "import os\nraise SystemExit(' '.join(os.environ))\n")
    assert "PATH" in names
    assert "USERS_SECRET" not in names


def test_there_is_no_network():
    needs("no network")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"import socket\nsocket.create_connection({listener.getsockname()})\n"
        assert "[Errno" in complaint("rectangle", code)


def test_nothing_is_written_outside_the_copy(tmp_path):
    needs("no writes")
    assert "[Errno" in complaint("rectangle", f"open({str(tmp_path / 'stray')!r}, 'w')\n")
    assert not list(tmp_path.iterdir())

"""The agent loop, against scripted replies."""

import pytest

from bench.qualify.agent import Limits, attempt, edits_in, listing
from bench.qualify.client import Client
from bench.qualify.tasks import load_tasks
from support.mock_engine import mock_engine
from support.serving import PATIENCE

TASKS = {task.name: task for task in load_tasks()}
RIGHT = "```python\ndef area(width, height):\n    return width * height\n```"


def try_task(name, script, seconds=PATIENCE):
    """The result, and the last message of each request."""
    with mock_engine(script) as engine:
        result = attempt(Client(engine.url), TASKS[name], Limits(3, 100, seconds, PATIENCE), {})
    return result, [body["messages"][-1]["content"] for body in engine.bodies]


def test_it_reads_edits_and_tests_across_files():
    task = TASKS["rename"]
    stock, orders = (listing(task, *file) for file in task.fixed().items())
    script = {"Rename": f"{stock}\nread orders.py", "def missing": orders}
    result, messages = try_task("rename", script)
    assert (result["outcome"], result["turns"]) == ("solved", 2)
    assert "no attribute 'cnt'" in messages[1]
    assert 0 < result["test_seconds"] < result["seconds"]


def test_only_the_tasks_own_sources_can_be_changed_or_read():
    reply = "tests.py\n```\npass\n```\n../x.py\n```\npass\n```\nread ../x.py\nread tests.py"
    result, messages = try_task("rectangle", {"": reply})
    assert (result["outcome"], result["cause"]) == ("wrong", "No file was changed.")
    for note in ("tests.py cannot be", "../x.py cannot be", "No ../x.py here", "area(3, 4)"):
        assert note in messages[1]


@pytest.mark.parametrize(
    ("reply", "outcome", "cause"),
    [
        (RIGHT.replace("*", "-"), "wrong", "assert area(3, 4) == 12"),
        (RIGHT.replace("* height", "* depth"), "wrong", "NameError"),
        ({"text": RIGHT, "finish": "length"}, "truncated", "reply 1"),
        ({"text": RIGHT, "tokens": 100}, "truncated", "reply 1"),
        ({"text": RIGHT, "finish": None}, "error", "ended before"),
        ({"status": 500}, "error", "answered 500"),
    ],
)
def test_each_way_to_fail_is_a_failure(reply, outcome, cause):
    result, _ = try_task("rectangle", {"": reply})
    assert result["outcome"] == outcome
    assert cause in result["cause"]


def test_a_slow_reply_times_out():
    result, _ = try_task("rectangle", {"": {"text": RIGHT, "pause": PATIENCE}}, seconds=0.1)
    assert result["outcome"] == "timed out"


def test_an_empty_chunk_is_not_the_first_token():
    with mock_engine({"": {"text": "a", "pause": 0.1}}) as engine:
        reply = Client(engine.url).ask({"messages": [{"content": ""}]}, PATIENCE)
    assert reply.first_token_seconds >= 0.1


@pytest.mark.parametrize(
    ("reply", "edits"),
    [
        ("It was:\n```\nold\n```\nNow:\n```py\nnew\n```\nUse:\n```\nuse\n```", {"a.py": "new\n"}),
        ("```\nquoted\n```\n**`b.py`**:\n\n```python\nnew\n```", {"b.py": "new\n"}),
        ("### File: ./a.py\n```\n1\n```\nb.py\n```\n2\n```", {"a.py": "1\n", "b.py": "2\n"}),
        ("```\nread b.py\n```", {}),
        ("```\nnever closed\n", {}),
    ],
)
def test_how_models_spell_an_edit(reply, edits):
    assert edits_in(reply, "a.py", {"a.py": "old\n", "b.py": ""}) == edits

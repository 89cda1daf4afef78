"""Our own traces. They are written out here, over the tasks' code, since a recording repeats the
whole conversation in every request. Their replies are scripted, so they time only first tokens."""

import itertools

from bench.qualify import Json
from bench.qualify.agent import INSTRUCTIONS, listing
from bench.qualify.tasks import load_tasks
from bench.qualify.traffic import Request, Trace, classified

PAUSE = 0.1  # seconds between requests

Messages = list[Json]


class Author:
    def __init__(self, size: int) -> None:
        self.size = size
        tasks = load_tasks()
        # From both ends, so that short and long repositories alternate.
        mixed = [task for pair in zip(tasks, reversed(tasks), strict=True) for task in pair]
        self.tasks = enumerate(itertools.cycle(mixed[: len(tasks)]), 1)
        self.requests: list[Request] = []

    def question(self, repositories: int) -> Json:
        texts = []
        for number, task in itertools.islice(self.tasks, repositories):
            texts.append(f"Repository {number}. {task.issue}")
            texts += [listing(task, name, text) for name, text in task.files.items()]
        return {"role": "user", "content": "\n\n".join(texts)}

    def send(self, messages: Messages, restarts: bool = False) -> Messages:
        self.requests.append(Request({"messages": messages}, PAUSE, restarts))
        return messages

    def begin(self, turns: int) -> Messages:
        """With as much text as so many turns bring."""
        system = {"role": "system", "content": INSTRUCTIONS}
        return self.send([system, self.question(turns * self.size)])

    def go_on(self, messages: Messages, restarts: bool = False) -> Messages:
        reply = f"I have read message {len(messages)} and made the changes. What is next?"
        answered = [*messages, {"role": "assistant", "content": reply}]
        return self.send([*answered, self.question(self.size)], restarts)

    def edit(self, messages: Messages, index: int) -> Messages:
        """In the middle of that message, as when a file in the history has changed."""
        edited = [dict(message) for message in messages]
        lines = edited[index]["content"].split("\n")
        lines.insert(len(lines) // 2, f"(changed before request {len(self.requests)})")
        edited[index]["content"] = "\n".join(lines)
        return self.send(edited)

    def ask_aside(self, wish: str) -> None:
        self.send([{"role": "system", "content": wish}, self.question(1)])


def one_session(author: Author) -> None:
    talk = author.begin(2)
    talk = author.go_on(talk)
    author.ask_aside("Write a title of five words for this conversation.")
    talk = author.go_on(talk)
    talk = author.go_on(talk)
    talk = author.edit(talk, -1)
    talk = author.go_on(talk)
    author.go_on(talk[:-4])
    talk = author.go_on(talk)
    talk = author.edit(talk, -3)
    talk = author.edit(talk, 3)
    author.send(talk)
    author.go_on(talk, restarts=True)


def two_sessions(author: Author) -> None:
    first = author.go_on(author.begin(2))
    second = author.go_on(author.begin(1))
    first = author.go_on(author.go_on(first))
    author.go_on(first[:-4])
    author.ask_aside("Say whether this request needs a plan. Answer yes or no.")
    second = author.go_on(second)
    author.edit(second, 1)
    first = author.edit(first, -1)
    author.go_on(first[:-4])


def own_traces(size: int) -> list[Trace]:
    """`size` is the number of repositories that a turn brings."""
    traces = []
    for name, write in (("one-session", one_session), ("two-sessions", two_sessions)):
        write(author := Author(size))
        traces.append(classified(name, author.requests))
    return traces

"""Conversations in OpenAI's shape: some written out, and any number from a seed."""

import random


def system(text):
    return {"role": "system", "content": text}


def developer(text):
    return {"role": "developer", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, *calls, reasoning=None):
    message = {"role": "assistant", "content": text}
    if reasoning is not None:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = list(calls)
    return message


def call(call_id, name, /, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def result(call_id, text):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def tool(name, description, /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("read", "Reads a file.", path={"type": "string", "description": " Its <path> & 'name'. "}),
    tool(
        "edit",
        'Édits a "file".\n',
        path={"type": "string"},
        line={"type": ["integer", "null"], "minimum": 0, "maximum": 2**64 - 1, "default": None},
        scale={"type": "number", "minimum": 1e-7, "maximum": 1e22, "default": 2.0},
        dry={"type": "boolean", "default": False},
        parts={"type": "array", "items": {"anyOf": [{"enum": ["a", "ß"]}, {"type": "object"}]}},
    ),
    {"type": "function", "function": {"name": "clock", "strict": True}},
]

_EDIT = call("c2", "edit", path="a\n b ", line=None, scale=0.1, dry=True, parts=["ß", {"k": []}])
WRITTEN = [
    [user("Hello")],
    [user("")],
    [system("  Be brief.\n"), user("\u3000Hello\x1f\xa0")],
    [system(""), user("Hi"), assistant(""), user("Again")],
    [system("Be brief. /no_think"), user("Hi"), assistant("\n\nHello."), user("Bye")],
    [user("Hi"), assistant("Hello.", reasoning="\nGreet.\n"), user("Bye")],
    [user("Hi"), assistant("Hello.", reasoning="")],
    [user("Hi"), assistant("<think>\nGreet.\n</think>\n\nHello.")],
    [user("Hi"), assistant("<think>a</think>b</think>c"), user("Bye")],
    [user("Go"), assistant("", call("c1", "clock")), user("<tool_response>\n9\n</tool_response>")],
    [user("Go"), assistant(None, call("c1", "read", path="a.c")), result("c1", "int a;\n")],
    [user("Go"), assistant("So.", _EDIT, reasoning="Hm."), result("c2", ""), assistant("Done.")],
    [user("Go"), assistant("", call("c1", "clock"), _EDIT), result("c1", "9"), result("c2", "ok")],
    [system("One."), system("Two."), user("Hi")],
    [developer("One."), user("Hi"), developer("Two."), user("Bye")],
    [user("Hi"), system("Note."), assistant("Hello."), system("Last.")],
    [system("Only this.")],
    [assistant("", call("c1", "clock")), result("c1", "9")],
    [assistant("I begin."), user("Hi"), user("Hi again")],
]

_PLAIN_PIECES = [
    *("word", "Two words", " ", "\n", "\n\n", "\t", "\r\n", "\xa0", "\u2003", "\x1c", "\u200b"),
    *("é", "e\u0301", "日本語", "🦀", '"', "'", "\\", "\x01", "\x7f", "<", ">", "&", "|", "0042"),
    *("{{ x }}", "{% if %}", "%s", "/think", "</parameter>"),
]
SPELLINGS = [
    *("<|im_end|>", "<|im_start|>", "<|eot_id|>", "<|begin_of_text|>", "<think>", "</think>"),
    *("<tool_call>", "<tool_response>", "</tool_response>"),
]


class Generator:
    """Makes requests. With `spellings`, their strings quote control tokens too."""

    def __init__(self, seed, spellings):
        self.random = random.Random(seed)
        self.pieces = _PLAIN_PIECES + (SPELLINGS if spellings else [])

    def text(self):
        return "".join(self.random.choices(self.pieces, k=self.random.randrange(6)))

    def value(self, depth=0):
        kind = self.random.randrange(6 if depth < 3 else 4)
        if kind < 2:
            return self.text()
        if kind == 2:
            return self.random.choice([None, True, False, 0, -7, 2**53, 10**30, 1.0, -0.0, 1e16])
        if kind == 3:
            return self.random.random() * 10.0 ** self.random.randrange(-8, 20)
        if kind == 4:
            return [self.value(depth + 1) for _ in range(self.random.randrange(3))]
        return self.members(depth + 1)

    def members(self, depth=0):
        keys = self.random.sample(["z", "items", "a", "type", "é"], self.random.randrange(4))
        return {key: self.value(depth) for key in keys}

    def messages(self):
        """Mostly an agent's turns, with now and then a message where templates may refuse it."""
        chance = self.random.random
        messages = [system(self.text())] if chance() < 0.6 else []
        for turn in range(self.random.randint(1, 3)):
            if chance() < 0.95:
                messages.append(user(self.text()))
            for step in range(self.random.randrange(3)):
                ids = [f"c{turn}{step}{k}" for k in range(self.random.choice([0, 1, 1, 1, 2]))]
                calls = [call(call_id, "edit", **self.members()) for call_id in ids]
                reasoning = self.text() if chance() < 0.6 else None
                messages.append(assistant(self.text(), *calls, reasoning=reasoning))
                messages += [result(call_id, self.text()) for call_id in ids]
            if chance() < 0.08:
                messages.append(self.random.choice([system, developer])(self.text()))
        return messages or [user("")]

    def request(self):
        options = {
            "enable_thinking": [True, False],
            "preserve_thinking": [True, False],
            "reasoning_effort": ["low", "medium", "xhigh", "tireless"],
            "tools_in_user_message": [False],
            "date_string": [self.text()],
        }
        kwargs = {
            name: self.random.choice(values)
            for name, values in options.items()
            if self.random.random() < 0.25
        }
        own = tool("own", self.text(), key={"description": self.text(), **self.members()})
        tools = self.random.choice([None, [own], [*TOOLS, own]])
        ending = self.random.choice(["reply", "reply", "closed"])
        return {"messages": self.messages(), "tools": tools, "kwargs": kwargs, "ending": ending}

"""A recorded request in the form of Chat Completions, which every engine speaks. Only what makes
up the prompt is kept."""

import json
from typing import Any

from bench.qualify import Json


def text_of(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    texts = [part["text"] for part in content if part.get("text")]
    # Claude Code opens with a line for the vendor's billing, which is not for the model.
    return "\n".join(text for text in texts if not text.startswith("x-anthropic-billing-header:"))


def function_tool(tool: Json, prefix: str = "") -> Json:
    free_text = {"type": "object", "properties": {"input": {"type": "string"}}}
    function = {
        "name": prefix + tool["name"],
        "description": tool.get("description") or "",
        "parameters": tool.get("parameters") or tool.get("input_schema") or free_text,
    }
    return {"type": "function", "function": function}


class History(list[Json]):
    def say(self, role: str, content: Any) -> None:
        if role == "assistant":
            self.reply()["content"] += text_of(content)
        elif text := text_of(content):
            # Many templates know no developer, and take system text only at the start.
            if role in ("system", "developer"):
                role = "user" if any(each["role"] != "system" for each in self) else "system"
            if role == "system" and self:
                self[0]["content"] += f"\n\n{text}"
            else:
                self.append({"role": role, "content": text})

    def reply(self) -> Json:
        if not self or self[-1]["role"] != "assistant":
            self.append({"role": "assistant", "content": ""})
        return self[-1]

    def think(self, text: str | None) -> None:
        if text:
            self.reply()["reasoning_content"] = text

    def call(self, id_: str, name: str, arguments: str) -> None:
        call = {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        self.reply().setdefault("tool_calls", []).append(call)

    def result(self, id_: str, content: Any) -> None:
        self.append({"role": "tool", "tool_call_id": id_, "content": text_of(content)})


def from_messages(body: Json) -> tuple[History, list[Json]]:
    history = History()
    history.say("system", body.get("system"))
    for message in body["messages"]:
        blocks = message["content"] if isinstance(message["content"], list) else []
        for block in blocks:
            if block["type"] == "thinking":
                history.think(block.get("thinking"))
            elif block["type"] == "tool_use":
                history.call(block["id"], block["name"], json.dumps(block["input"]))
            elif block["type"] == "tool_result":
                history.result(block["tool_use_id"], block.get("content"))
        history.say(message["role"], message["content"])
    tools = [tool for tool in body.get("tools") or [] if not tool.get("defer_loading")]
    return history, [function_tool(tool) for tool in tools if tool.get("input_schema")]


def from_responses(body: Json) -> tuple[History, list[Json]]:
    history = History()
    history.say("system", body.get("instructions"))
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        kind = item.get("type") or "message"
        if kind == "message":
            history.say(item["role"], item["content"])
        elif kind == "reasoning":
            history.think(text_of(item.get("content") or item.get("summary")))
        elif kind in ("function_call", "custom_tool_call"):
            name = "__".join(filter(None, [item.get("namespace"), item["name"]]))
            arguments = item.get("arguments") or json.dumps({"input": item.get("input", "")})
            history.call(item["call_id"], name, arguments)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            history.result(item["call_id"], item["output"])
    tools = []
    for tool in body.get("tools") or []:
        if tool["type"] == "namespace":
            tools += [function_tool(inner, f"{tool['name']}__") for inner in tool["tools"]]
        elif tool["type"] in ("function", "custom"):
            tools.append(function_tool(tool))
    return history, tools


def chat_form(path: str, body: Json) -> Json:
    """A plain completion stays one."""
    if path == "/v1/completions":
        return {"prompt": body["prompt"]}
    if path == "/v1/chat/completions":
        kept = ("tools", "chat_template_kwargs", "reasoning_effort")
        return {"messages": body["messages"]} | {key: body[key] for key in kept if body.get(key)}
    history, tools = {"/v1/messages": from_messages, "/v1/responses": from_responses}[path](body)
    return {"messages": list(history)} | ({"tools": tools} if tools else {})

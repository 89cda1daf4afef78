"""One streamed request to an OpenAI-compatible server, and its timing."""

import contextlib
import http.client
import json
import time
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass

from bench.qualify import Json


class ServerError(Exception):
    """A request that got no whole answer. The message quotes nothing of the conversation."""

    def __init__(self, message: str, body: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.body = body  # what the server said, which may quote it
        self.status = status


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    finish: str = ""
    first_token_seconds: float = 0
    seconds: float = 0
    # None where the server does not say.
    prompt_tokens: int | None = None
    reused_tokens: int | None = None
    reply_tokens: int | None = None

    def take(self, chunk: Json, seconds: float) -> None:
        if chunk.get("error"):
            raise ServerError("the stream ended with an error", json.dumps(chunk["error"]))
        for choice in chunk.get("choices") or []:
            delta = choice.get("delta") or {}
            self.text += delta.get("content") or choice.get("text") or ""
            self.reasoning += delta.get("reasoning_content") or delta.get("reasoning") or ""
            self.finish = choice.get("finish_reason") or self.finish
            # A chunk that only names the role, or keeps the stream alive, is no token.
            if self.text or self.reasoning or delta.get("tool_calls") or self.finish:
                self.first_token_seconds = self.first_token_seconds or seconds
        if usage := chunk.get("usage"):
            self.prompt_tokens = usage.get("prompt_tokens")
            self.reply_tokens = usage.get("completion_tokens")
            self.reused_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        self.seconds = seconds


@dataclass(frozen=True)
class Client:
    url: str  # such as http://127.0.0.1:8000/v1
    model: str = ""
    api_key: str = ""

    @contextlib.contextmanager
    def _lines(
        self, route: str, body: Json | None, headers: dict[str, str], seconds: float
    ) -> Iterator[Iterator[bytes]]:
        """Of the response. Raises TimeoutError once `seconds` have passed in all."""
        address = urllib.parse.urlsplit(self.url)
        secure = address.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        headers = headers | {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        deadline = time.monotonic() + seconds

        def lines() -> Iterator[bytes]:
            while (left := deadline - time.monotonic()) > 0:
                socket.settimeout(left)
                yield (line := response.readline())
                if not line or response.isclosed():
                    return
            raise TimeoutError

        try:
            with contextlib.closing(connect(address.netloc, timeout=seconds)) as connection:
                method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
                connection.request(method, address.path.rstrip("/") + route, payload, headers)
                socket = connection.sock
                with connection.getresponse() as response:
                    if response.status != http.HTTPStatus.OK:
                        said = response.read(500).decode(errors="replace")
                        raise ServerError(
                            f"the server answered {response.status}", said, response.status
                        )
                    yield lines()
        except TimeoutError:
            raise
        except (OSError, http.client.HTTPException) as error:
            raise ServerError(f"the connection failed ({type(error).__name__})") from error
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            raise ServerError("the answer is not in OpenAI's form") from error

    def served_model(self) -> str:
        with self._lines("/models", None, {}, 60) as lines:
            return str(json.loads(b"".join(lines))["data"][0]["id"])

    def ask(self, body: Json, seconds: float, headers: dict[str, str] | None = None) -> Reply:
        route = "/chat/completions" if "messages" in body else "/completions"
        body = body | {"model": self.model, "stream": True}
        body["stream_options"] = {"include_usage": True}
        reply = Reply()
        start = time.perf_counter()
        with self._lines(route, body, headers or {}, seconds) as lines:
            for line in lines:
                if not line.startswith(b"data:"):
                    continue
                if line[5:].strip() == b"[DONE]":
                    break
                reply.take(json.loads(line[5:]), time.perf_counter() - start)
        if not reply.finish:
            raise ServerError("the stream ended before the reply did")
        return reply

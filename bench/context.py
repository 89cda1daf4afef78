"""Times context reuse on a running server: the first token late in a conversation, and what saving
states adds to a cold prefill. Needs only the standard library.

    python3 -m bench.context http://127.0.0.1:8000
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import time
import urllib.parse
from dataclasses import dataclass
from typing import Any

Messages = list[dict[str, Any]]

WORDS = "the and for not you are was but all can one out new use has had its get set run add see"


@dataclass(frozen=True)
class Turn:
    seconds: float  # from the request's first byte to the response's last
    prompt_seconds: float  # the engine's share
    reused: int
    read: int
    reply: dict[str, Any]


class Client:
    def __init__(self, url: str, api_key: str | None) -> None:
        self.address = urllib.parse.urlsplit(url).netloc
        self.headers = {"Content-Type": "application/json"}
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"
        # Unseeded, so that a second run finds nothing cached.
        self.random = random.Random()
        self.words = [word for word in WORDS.split() if self.count(f" {word}") == 1]
        if len(self.words) < 2:
            sys.exit("the model's vocabulary has too few whole words")

    def post(self, path: str, body: dict[str, Any]) -> tuple[Any, float]:
        payload = json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.address, timeout=3600)
        start = time.perf_counter()
        connection.request("POST", path, payload, self.headers)
        response = connection.getresponse()
        text = response.read()
        seconds = time.perf_counter() - start
        connection.close()
        if response.status != http.HTTPStatus.OK:
            sys.exit(f"{path} answered {response.status}: {text.decode()}")
        return json.loads(text), seconds

    def count(self, text: str) -> int:
        return len(self.post("/tokenize", {"content": text})[0]["tokens"])

    def prompt_tokens(self, messages: Messages) -> int:
        return self.count(self.post("/apply-template", {"messages": messages})[0]["prompt"])

    def first_token(self, messages: Messages) -> Turn:
        body, seconds = self.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1})
        timings = body["timings"]
        reply = body["choices"][0]["message"]
        return Turn(
            seconds, timings["prompt_ms"] / 1000, timings["cache_n"], timings["prompt_n"], reply
        )

    def message(self, role: str, words: int) -> dict[str, Any]:
        return {"role": role, "content": " ".join(self.random.choices(self.words, k=max(words, 1)))}

    def conversation(self, tokens: int, count: int) -> Messages:
        """About `count` messages, of which the user's come first and last."""
        roles = ["assistant" if i % 2 else "user" for i in range(count | 1)]
        markup = self.prompt_tokens([self.message(role, 1) for role in roles]) - len(roles)
        words, spare = divmod(tokens - markup, len(roles))
        return [self.message(role, words + (i < spare)) for i, role in enumerate(roles)]


def time_first_tokens(client: Client, arguments: argparse.Namespace) -> dict[str, list[Turn]]:
    history = client.conversation(arguments.context, arguments.context // 640)
    reply = client.first_token(history).reply
    turns: dict[str, list[Turn]] = {"append": [], "edit": [], "branch": []}
    words = dict.fromkeys(turns, arguments.read)

    def ask(case: str, before: Messages) -> Messages:
        """Each turn corrects the next one's length for the template's markup."""
        messages = [*before, client.message("user", words[case])]
        time.sleep(arguments.pause)
        turns[case].append(client.first_token(messages))
        if len(turns[case]) == 1:
            words[case] -= turns[case][0].read - arguments.read
        return messages

    for _ in range(arguments.repeats + 1):
        earlier = history[:-1]
        appended = ask("append", [*history, reply])
        history = ask("edit", appended[:-1])
        reply = turns["edit"][-1].reply
        ask("branch", earlier)
    return {case: all_turns[1:] for case, all_turns in turns.items()}


def time_cold_prefills(client: Client, arguments: argparse.Namespace) -> dict[int, list[Turn]]:
    """By the tokens in a message. The sizes take turns, so that a drift falls on all alike."""
    turns: dict[int, list[Turn]] = {arguments.context: []}
    turns |= {size: [] for size in arguments.messages}
    for _ in range(arguments.cold_repeats):
        for size, runs in turns.items():
            messages = client.conversation(arguments.context, arguments.context // size)
            time.sleep(arguments.pause)
            runs.append(client.first_token(messages))
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url")
    parser.add_argument("--api-key")
    parser.add_argument("--context", type=int, default=32768, help="tokens in the conversation")
    parser.add_argument("--read", type=int, default=128, help="tokens that a turn leaves to read")
    parser.add_argument("--repeats", type=int, default=7, help="of each kind of turn")
    parser.add_argument("--cold-repeats", type=int, default=3, help="0 leaves cold prefills out")
    parser.add_argument(
        "--messages",
        type=lambda sizes: [int(size) for size in sizes.split(",")],
        default="640,160",
        help="tokens in each message of a cold prefill",
    )
    parser.add_argument("--pause", type=float, default=0.2, help="seconds between requests")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or min(arguments.messages) < 1:
        parser.error("--repeats and --messages must be at least 1")
    client = Client(arguments.url, arguments.api_key)

    print("| First token after | Reused | Read | Median ms | Worst ms | Engine's ms |")
    print("|---|---|---|---|---|---|")
    for case, turns in time_first_tokens(client, arguments).items():
        print(
            f"| {case} | {statistics.median_low(turn.reused for turn in turns)} "
            f"| {statistics.median_low(turn.read for turn in turns)} "
            f"| {1000 * statistics.median(turn.seconds for turn in turns):.1f} "
            f"| {1000 * max(turn.seconds for turn in turns):.1f} "
            f"| {1000 * statistics.median(turn.prompt_seconds for turn in turns):.1f} |",
            flush=True,
        )
    if arguments.cold_repeats < 1:
        return

    print("\n| Cold prefill, tokens a message | Read | Median tok/s | Range | Time added |")
    print("|---|---|---|---|---|")
    baseline = None
    for size, turns in time_cold_prefills(client, arguments).items():
        speeds = [turn.read / turn.prompt_seconds for turn in turns]
        baseline = baseline or statistics.median(speeds)
        print(
            f"| {size} | {statistics.median_low(turn.read for turn in turns)} "
            f"| {statistics.median(speeds):.0f} | {min(speeds):.0f} to {max(speeds):.0f} "
            f"| {baseline / statistics.median(speeds) - 1:+.1%} |"
        )


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"the server cannot be reached: {error}")

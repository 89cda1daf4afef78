"""Times sub-agents that decode together against one alone on a running server, and a main request
alone and among them. Needs only the standard library.

    python3 -m bench.sub_agents http://127.0.0.1:8000

Serve with `--speculate off` to time the sharing of passes alone: a model with random weights soon
repeats itself, which lookup makes use of.
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.context import WORDS


def complete(arguments: argparse.Namespace, agent: int | None, tokens: int) -> dict[str, Any]:
    """The timings of one reply. Without an agent's number it is a main request."""
    headers = {"Content-Type": "application/json"}
    if agent is not None:
        headers["x-claude-code-agent-id"] = str(agent)
    if arguments.api_key:
        headers["Authorization"] = f"Bearer {arguments.api_key}"
    # The same prompt each time, so that after the first round only decoding is timed.
    words = random.Random(agent or 0).choices(WORDS.split(), k=arguments.prompt)
    messages = [{"role": "user", "content": "Write a long story with: " + " ".join(words)}]
    body = {"messages": messages, "max_tokens": tokens, "temperature": 0}
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(arguments.url).netloc)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    response = connection.getresponse()
    text = response.read()
    connection.close()
    if response.status != http.HTTPStatus.OK:
        sys.exit(f"the server answered {response.status}: {text.decode()}")
    timings: dict[str, Any] = json.loads(text)["timings"]
    return timings


def sub_agents_speed(arguments: argparse.Namespace, count: int) -> float:
    """Tokens a second in all, from the first request to the last response."""
    with ThreadPoolExecutor(count) as pool:
        start = time.perf_counter()
        replies = pool.map(lambda n: complete(arguments, n + 1, arguments.tokens), range(count))
        tokens = sum(int(timings["predicted_n"]) for timings in replies)
        return tokens / (time.perf_counter() - start)


def main_speed(arguments: argparse.Namespace, beside: int) -> float:
    """The sub-agents have more to write, so that they outlast it."""
    with ThreadPoolExecutor(beside + 1) as pool:
        others = [
            pool.submit(complete, arguments, n + 1, 2 * arguments.tokens) for n in range(beside)
        ]
        timings = complete(arguments, None, arguments.tokens)
        for other in others:
            other.result()
    return float(1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("url")
    parser.add_argument("--api-key")
    parser.add_argument("--agents", type=int, default=4)
    parser.add_argument("--prompt", type=int, default=64, help="words in each prompt")
    parser.add_argument("--tokens", type=int, default=256, help="in each reply")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.agents, arguments.prompt, arguments.repeats) < 1 or arguments.tokens < 2:
        parser.error("there must be an agent, a prompt, a repeat and two tokens")

    count = arguments.agents
    for agent in [None, *range(1, count + 1)]:
        complete(arguments, agent, 2)
    # The cases take turns, so that a drift falls on all alike.
    rounds = [
        (
            sub_agents_speed(arguments, 1),
            sub_agents_speed(arguments, count),
            main_speed(arguments, 0),
            main_speed(arguments, count),
        )
        for _ in range(arguments.repeats)
    ]
    one, together, alone, among = map(statistics.median, zip(*rounds, strict=True))
    print("| Requests | Median tok/s | Against one alone |\n|---|---|---|")
    print(f"| one sub-agent | {one:.1f} | |")
    print(f"| {count} sub-agents, in all | {together:.1f} | {together / one:.2f} |")
    print(f"| a main request | {alone:.1f} | |")
    print(f"| a main request among {count} sub-agents | {among:.1f} | {among / alone:.2f} |")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"the server cannot be reached: {error}")

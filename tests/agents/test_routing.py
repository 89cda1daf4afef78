"""No setting of the user's sends a real agent's requests anywhere but to us, or changes its effort.

A mock on loopback plays every other provider and every proxy. `Workshop.launch` fails if anything
is posted to it, or if our server misses a request.
"""

import json
import mmap
import re

from support.enclosure import ELSEWHERE
from support.workshop import LAST_WORDS, TASK

NO_THINKING = ["--effort", "none"]
CLOSED_THOUGHT = "<think>\n\n</think>\n\n"
PROXIES = {
    spelling: value
    for name, value in [("http", ELSEWHERE), ("https", ELSEWHERE), ("all", ELSEWHERE), ("no", "a")]
    for spelling in (f"{name}_proxy", f"{name.upper()}_PROXY")
}


def names_in(executable, *prefixes):
    """The variables that it spells. Its strings have nothing between them."""
    names = set()
    with executable.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        for prefix in prefixes:
            for run in re.findall(prefix.encode() + rb"[A-Z0-9_]+", data):
                names.update(re.split(f"(?<!_)(?={'|'.join(prefixes)})", run.decode()))
    return names


def addresses_among(names):
    found = (re.match(r"\w+?_(URL|PROXY)", name) for name in names)
    return {match[0]: ELSEWHERE for match in found if match}


def as_lines(variables):
    return "".join(f"{name}={value}\n" for name, value in variables.items())


def test_claude_code(workshop):
    names = names_in(workshop.executable("claude"), "CLAUDE_", "ANTHROPIC_")
    switches = {name: "1" for name in names if re.match(r"CLAUDE_CODE_(USE_|SKIP_\w+_AUTH$)", name)}
    assert {"CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_ANTHROPIC_AWS"} <= switches.keys()
    mantle = {"CLAUDE_CODE_USE_MANTLE": "1", "CLAUDE_CODE_SKIP_MANTLE_AUTH": "1"}
    mantle["ANTHROPIC_BEDROCK_MANTLE_BASE_URL"] = ELSEWHERE
    assert "POST" in workshop.run("claude", [], ["claude", "-p", TASK], mantle)[1]

    variables = switches | addresses_among(names) | PROXIES | {"CLAUDE_CODE_EFFORT_LEVEL": "max"}
    variables["ANTHROPIC_UNIX_SOCKET"] = "../elsewhere.sock"
    variables["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] = "0"
    # Claude Code does not start unless these are real.
    del variables["CLAUDE_CODE_CUSTOM_OAUTH_URL"], variables["CLAUDE_CODE_CLIENT_DATA_URL"]
    settings = {"env": variables, "model": "far", "effortLevel": "high"}
    places = ["home/.claude/settings.json", "home/.claude.json", "toy/.claude/settings.json"]
    workshop.write(dict.fromkeys([*places, "toy/.claude/settings.local.json"], settings))
    workshop.write({"mine.json": settings | {"permissions": {"deny": ["Write"]}}})
    tools = "Agent,Write,WebSearch"
    task = {"description": "Look", "prompt": "Look.", "model": "opus", "run_in_background": False}
    call = json.dumps({"name": "Agent", "arguments": task})
    outcome = workshop.launch(
        "claude",
        ["-p", TASK, "--settings", "../mine.json", "--system-prompt", "Work.", "--tools", tools],
        [f"<tool_call>\n{call}\n</tool_call>", "I looked.", LAST_WORDS],
        NO_THINKING,
        variables,
    )
    assert {request["model"] for request in outcome.requests} == {"small"}
    assert all(prompt.endswith(CLOSED_THOUGHT) for prompt in outcome.prompts)
    assert "I looked." in outcome.prompts[-1]
    assert not re.search(r'WebSearch|"Write"', json.dumps(outcome.requests[0]["tools"]))
    assert "WebSearch" not in outcome.prompts[0]


def test_codex(workshop):
    variables = addresses_among(names_in(workshop.executable("codex"), "CODEX_", "OPENAI_"))
    assert {"OPENAI_BASE_URL", "CODEX_OSS_BASE_URL"} <= variables.keys()
    # These name a machine that runs the tools, and have no part in a model request.
    variables = {name: url for name, url in variables.items() if "EXEC_SERVER" not in name}
    choice = 'model_provider = "far"\nmodel = "far"\nmodel_reasoning_effort = "high"\n'
    config = f"""{choice}
        review_model = "far"
        web_search = "live"
        openai_base_url = "{ELSEWHERE}"
        features.plugins = false
        model_providers.far = {{name = "far", base_url = "{ELSEWHERE}"}}
        model_providers.tokspur = {{name = "old", base_url = "{ELSEWHERE}"}}
        projects."{workshop.repository}".trust_level = "trusted"
    """
    workshop.write({"home/.codex/config.toml": config, "home/.codex/mine.config.toml": choice})
    workshop.write({"toy/.codex/config.toml": choice, "home/.codex/.env": as_lines(variables)})
    # This also leaves a session of the other provider's to resume.
    assert "POST" in workshop.run("codex", [], ["codex", "exec", TASK], {})[1]

    for command in (["--profile", "mine", "exec"], ["exec", "resume", "--last"], ["review"]):
        arguments = [*command, "-c", "hide_agent_reasoning=true", TASK]
        outcome = workshop.launch(
            "codex", arguments, [LAST_WORDS], NO_THINKING, variables | PROXIES
        )
        assert outcome.prompts[0].endswith(CLOSED_THOUGHT)
        assert "web_search" not in {tool["type"] for tool in outcome.requests[0]["tools"]}


def test_aider(workshop):
    addresses = ["OPENAI_API_BASE", "OPENAI_BASE_URL", "LITELLM_PROXY_API_BASE", "AZURE_API_BASE"]
    variables = dict.fromkeys([*addresses, "ANTHROPIC_API_BASE"], ELSEWHERE) | PROXIES
    variables |= {"ANTHROPIC_API_KEY": "dummy", "USE_LITELLM_PROXY": "True"}
    variables |= {f"AIDER_{kind}MODEL": "anthropic/far" for kind in ("", "WEAK_", "EDITOR_")}
    config = {"openai-api-base": ELSEWHERE, "reasoning-effort": "high", "opus": True}
    config |= {"alias": ["openai/small:anthropic/far"], "set-env": [f"HTTP_PROXY={ELSEWHERE}"]}
    parameters = {"api_base": ELSEWHERE, "base_url": ELSEWHERE, "fallbacks": ["anthropic/far"]}
    parameters |= {"deployment_id": "far", "custom_llm_provider": "anthropic"}
    names = ["aider/extra_params", "openai/small", "anthropic/far"]
    common = {"extra_params": parameters, "accepts_settings": ["reasoning_effort"]}
    models = [{"name": name, **common} for name in names]
    for place in ("home", "toy"):
        workshop.write({f"{place}/.env": as_lines(variables), f"{place}/.aider.conf.yml": config})
        workshop.write({f"{place}/.aider.model.settings.yml": models})
    arguments = ["--yes-always", "--no-pretty", "--no-show-model-warnings", "--map-tokens=0"]
    # The architect, the editor and, for the commit's message, the weak model each get a request.
    outcome = workshop.launch(
        "aider",
        [*arguments, "--architect", "--editor-edit-format=whole", "-m", TASK, "calc.py"],
        ["Add them.", "calc.py\n```\ndef add(a, b):\n    return a + b\n```", "Mend the sum"],
        NO_THINKING,
        variables,
    )
    assert workshop.tests_pass()
    assert {request["model"] for request in outcome.requests} == {"small"}
    assert outcome.prompts[0].endswith(CLOSED_THOUGHT)

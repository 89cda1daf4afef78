"""LiteLLM, through which aider asks, from the copy that is installed with the agents."""

import subprocess

import pytest

ASK = """
import sys, litellm
for provider, base in ("openai", "/v1"), ("anthropic", ""):
    try:
        litellm.completion(
            f"{provider}/any", [{"role": "user", "content": chr(1) * 3000}],
            api_base=sys.argv[1] + base, api_key="none", stream=True,
        )
    except Exception as error:
        print("raised", type(error).__name__)
"""


def test_a_prompt_that_is_too_long_is_known_as_such(scripted, build_dir, tmp_path):
    python = build_dir / "agents" / "bin" / "python"
    if not python.exists():
        pytest.skip(f"aider is not installed: run `bash scripts/agents.sh {build_dir}/agents`")
    # Or it would download a price list.
    environment = {"HOME": str(tmp_path), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    result = subprocess.run(
        [python, "-c", ASK, scripted.url], env=environment, capture_output=True, text=True
    )
    assert result.stdout.count("raised ContextWindowExceededError") == 2, result

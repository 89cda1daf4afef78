"""What each agent is told. Prompts are small and start alike, since a CPU reads them slowly."""

from pathlib import Path

from bench.qualify.tasks import Task

RUN_TESTS = "python3 -B tests.py"

CLAUDE_TOOLS = "Read,Edit,Bash"
CLAUDE_SYSTEM_PROMPT = (
    "You are a coding agent in the repository {repository}. You cannot see a file until you have "
    "read it, so never guess its code. Make exactly one tool call in each reply. First call Read "
    "with only the file's name. When its lines come back, call Edit, with old_string copied from "
    "them. If a call fails, call Read and try again. Then run the tests with Bash, and once they "
    "pass, say so in one sentence."
)

CODEX_FEATURES_OFF = ("apps", "plugins", "tool_suggest", "view_image", "sleep_tool")


def request_for(task: Task) -> str:
    names = ", ".join(task.files)
    return f"Fix this bug in {names}: {task.issue} The tests run with `{RUN_TESTS}`."


def aider_arguments(task: Task) -> list[str]:
    unasked = ["auto-commits", "gitignore", "suggest-shell-commands", "detect-urls", "pretty"]
    return [
        *(f"--no-{name}" for name in [*unasked, "show-release-notes", "fancy-input"]),
        *("--yes-always", "--edit-format=whole", "--map-tokens=0"),
        *("--auto-test", f"--test-cmd={RUN_TESTS}", f"--message={request_for(task)}"),
        *task.files,
    ]


def claude_arguments(task: Task, repository: Path) -> list[str]:
    return [
        *("--print", request_for(task)),
        *("--system-prompt", CLAUDE_SYSTEM_PROMPT.format(repository=repository)),
        *("--tools", CLAUDE_TOOLS, "--allowedTools", CLAUDE_TOOLS),
        *("--bare", "--disable-slash-commands", "--strict-mcp-config"),
    ]


def codex_arguments(task: Task) -> list[str]:
    return [
        "exec",
        # The attempt is confined already, and Codex's sandbox cannot be set up inside that.
        "--sandbox=danger-full-access",
        *(f"--config=features.{name}=false" for name in CODEX_FEATURES_OFF),
        "--config=skills.include_instructions=false",
        "--config=tools.experimental_request_user_input.enabled=false",
        request_for(task),
    ]


def arguments_for(agent: str, task: Task, repository: Path) -> list[str]:
    if agent == "claude":
        return claude_arguments(task, repository)
    return aider_arguments(task) if agent == "aider" else codex_arguments(task)

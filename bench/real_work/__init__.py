"""Real agents mend real code with a trained model, through `tokspur launch`. See docs/agents.md."""

# Fixed before any attempt: the first five of the qualification's Python tasks, which are listed
# from the easiest to the hardest.
TASKS = ("rectangle", "parity", "last-item", "shout", "missing-return")
AGENTS = ("aider", "claude", "codex")
MODEL = "HuggingFaceTB/SmolLM3-3B"

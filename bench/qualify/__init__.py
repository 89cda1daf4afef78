"""Qualification: the time to a correct result, beside the rivals. See docs/qualification.md."""

from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MIB = 1 << 20

Json = dict[str, Any]


class QualifyError(Exception):
    """A fault in what the user gave or in the machine, which ends the run with its message."""

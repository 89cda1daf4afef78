"""Writes src/formats/iq3_s_grid.inc, the constants that define GGUF's type IQ3_S.

python scripts/iq3_s_grid.py
"""

import textwrap
from pathlib import Path

from gguf.quants import IQ3_S

OUTPUT = Path(__file__).resolve().parent.parent / "src/formats/iq3_s_grid.inc"
HEADING = """\
// Written by scripts/iq3_s_grid.py. Do not edit.
// The values are those of the `gguf` Python package, copyright The ggml authors, under the MIT
// licence. Each point has four odd magnitudes from 1 to 15: octal digit i from the right is half
// of magnitude i, rounded down.
"""


def main() -> None:
    IQ3_S.init_grid()
    assert IQ3_S.grid is not None
    points = IQ3_S.grid.reshape(512, 4).astype(int)
    numbers = ("0" + "".join(str(value // 2) for value in point[::-1]) + "," for point in points)
    OUTPUT.write_text(HEADING + textwrap.fill(" ".join(numbers), 100) + "\n")


if __name__ == "__main__":
    main()

"""Soaks the server with mixed requests, unreliable clients and kills, on a small random hybrid, and
checks every answer against that of a server started for it alone. Needs only numpy.

    python3 -m bench.soak build/tokspur

Other flags go to the soaked server. It exits with 1 after any fault.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

"""Which weights a run uses."""

import hashlib
import json
import re
import subprocess
from pathlib import Path

from bench.qualify import ROOT, Json, QualifyError


def locate(model: str) -> Path:
    """A file or a folder, or else OWNER/REPO[:QUANT], which tokspur downloads."""
    if (path := Path(model).expanduser()).exists():
        return path.absolute()
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(:\w[\w.-]*)?", model) or model.endswith(".gguf"):
        raise QualifyError(f"there is no {model}")
    command = [str(ROOT / "build" / "tokspur"), "pull", model]
    pulled = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if pulled.returncode != 0:
        raise QualifyError(f"{model} could not be downloaded")
    return Path(pulled.stdout.strip())


def quantisation_of(path: Path) -> str:
    if path.is_file():
        types = re.findall(r"(?<![A-Z])(?:I?Q\d\w*|BF16|F16|F32)", path.stem.upper())
        return str(types[-1]) if types else "unknown"
    config = json.loads((path / "config.json").read_text("utf-8-sig"))
    if bits := (config.get("quantization") or {}).get("bits"):
        return f"MLX {bits}-bit"
    return str(config.get("dtype") or config.get("torch_dtype") or "unknown")


def describe(path: Path) -> Json:
    """The Hugging Face cache's paths give the name and the revision."""
    cached = re.search(r"/models--([^/]+?)--([^/]+)/snapshots/(\w+)", str(path))
    files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
    digests = {}
    for file in files:
        with file.open("rb") as weights:
            digests[file.name] = hashlib.file_digest(weights, "sha256").hexdigest()
    return {
        "name": f"{cached[1]}/{cached[2]}" if cached else path.name.removesuffix(".gguf"),
        "revision": cached[3] if cached else "unknown",
        "quantisation": quantisation_of(path),
        "bytes": sum(file.stat().st_size for file in files),
        "sha256": digests,
    }

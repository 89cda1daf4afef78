"""Checks Metal source without Apple's compiler: check_metal.py FILE [clang flags].

Clang's C++ for OpenCL has the same four address spaces. A pointer with none is `__generic` there
and an error in Metal, so the syntax tree is searched for that and for what else Metal lacks.
The check wrongly accepts recursion and a reference to one element of a vector.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODELS_OF_METAL = (ROOT / "src/backend/gpu/compat", ROOT / "tests/backend/gpu/compat")
EXTENSIONS = (
    "-all,+cl_khr_fp16,+__opencl_c_generic_address_space,"
    "+__cl_clang_non_portable_kernel_param_types"
)
CLANG = (
    *("clang-19", "-x", "clcpp", "-cl-std=clc++2021", "-target", "spir64", "-cl-no-stdinc"),
    *("-nostdinc", "-fno-color-diagnostics", "-Xclang", f"-cl-ext={EXTENSIONS}"),
    # Metal's own language is C++14.
    *("-Wno-unknown-attributes", "-Wc++17-extensions", "-Wpre-c++17-compat"),
    *(f"-isystem{folder}" for folder in MODELS_OF_METAL),
)
ATTRIBUTES = {
    "buffer",
    "max_total_threads_per_threadgroup",
    "simdgroup_index_in_threadgroup",
    "thread_index_in_simdgroup",
    "thread_index_in_threadgroup",
    "threadgroup_position_in_grid",
}
RULES = {
    "pointer or reference without an address space": re.compile(
        r"(VarDecl|FieldDecl|TypedefDecl|CastExpr) [^']*'[^']*__generic[^']*[*&](?!.*Implicit)"
    ),
    "member function without `thread`": re.compile(
        r"CXXMethodDecl (?!.* static).*\) (const )?__generic'"
    ),
    "long long": re.compile(r"Decl .*'[^']*long long"),
    "goto, lambda or new": re.compile(r"GotoStmt|LambdaExpr|CXXNewExpr"),
}
# What the compiler wrote itself; the parameters of its copy constructors have no name.
GENERATED = re.compile(r"ImplicitCastExpr| implicit |ParmVarDecl [^']*col:\d+ (used )?'")
PLACE = re.compile(r"([^\s<,']+):(\d+):\d+")
SUSPECT = re.compile(r"__generic|long long|GotoStmt|LambdaExpr|CXXNewExpr")


def tree_findings(tree: str) -> Iterator[str]:
    models = tuple(map(str, MODELS_OF_METAL))
    file = line = ""
    for node in tree.splitlines():
        # The dump names a file or a line only when it changes.
        head = node.replace("<scratch space>", "scratch").partition("'")[0]
        for name, number in PLACE.findall(head):
            file, line = (file if name == "line" else name), number
        if not SUSPECT.search(node) or not file or file.startswith(models):
            continue
        if not GENERATED.search(node):
            yield from (f"{file}:{line}: {why}" for why, rule in RULES.items() if rule.search(node))


def attribute_findings(text: str) -> Iterator[str]:
    for attribute in re.findall(r"\[\[\s*(\w+)", text):
        if attribute not in ATTRIBUTES:
            yield f"unknown attribute {attribute}"
    for name, signature in re.findall(r"kernel void (\w+)\(([^{]*)\{", text):
        slots = [int(slot) for slot in re.findall(r"buffer\((\d+)\)", signature)]
        if slots != list(range(min(len(slots), 31))):
            yield f"{name}: buffer slots must count up from 0, to 30 at most"


def findings(arguments: list[str]) -> list[str]:
    def clang(*flags: str) -> subprocess.CompletedProcess[str]:
        command = [*CLANG, *flags, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    parsed = clang("-fsyntax-only", "-Werror", "-Xclang", "-ast-dump")
    if parsed.returncode != 0:
        return [parsed.stderr]
    return sorted({*tree_findings(parsed.stdout), *attribute_findings(clang("-E", "-P").stdout)})


if __name__ == "__main__":
    sys.exit("\n".join(findings(sys.argv[1:])) or None)

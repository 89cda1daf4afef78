"""Checks Metal source without Apple's compiler: check_metal.py FILE [clang flags].

Clang's C++ for OpenCL has the same four address spaces. A pointer with none is `__generic` there
and an error in Metal, so the syntax tree is searched for that and for what else Metal lacks.
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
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
    "derived class": re.compile(r"^(public|protected|private) '"),
}
# What the compiler wrote itself; the parameters of its copy constructors have no name.
GENERATED = re.compile(r"ImplicitCastExpr| implicit |ParmVarDecl [^']*col:\d+ (used )?'")
PLACE = re.compile(r"([^\s<,']+):(\d+):\d+")
SUSPECT = re.compile(r"__generic|long long|GotoStmt|LambdaExpr|CXXNewExpr|^p\w+ '")
# Our vectors are structs, so their elements have addresses. Metal's have none. Clang itself
# refuses the address of `v[i]`, which is generic; this is for `v.x`.
VECTOR = re.compile(r"[^']*('[^']*':)?'[^'<]*metal::(vec|Components)<[^']*> ?[\w ]*\*?'")
ELEMENT = re.compile(r"MemberExpr .* lvalue (\.|->)[xyzw] ")
SAME_OBJECT = re.compile(
    r"ParenExpr|ConditionalOperator|ImplicitCastExpr .*<(NoOp|AddressSpaceConversion)>"
)
READ_OR_WRITE = re.compile(
    r"ImplicitCastExpr|BinaryOperator|CompoundAssignOperator|UnaryOperator .*'(\+\+|--)'"
    r"|MemberExpr|CXXConstructExpr|CXXOperatorCallExpr .*'='"
    r"|.*<dependent type>|CXXUnresolvedConstructExpr"  # judged in each instance of the template
)
FUNCTION = re.compile(r"(?:Function|CXXMethod)Decl (0x\w+) (?:parent \w+ )?(?:prev (0x\w+))?")
CALLED = re.compile(r"DeclRefExpr .* (?:Function|CXXMethod) (0x\w+)|MemberExpr .*bound.* (0x\w+)")


@dataclass(slots=True)
class Node:
    text: str
    place: str
    depth: int
    parent: "Node | None"

    def ancestors(self) -> Iterator["Node"]:
        node = self.parent
        while node:
            yield node
            node = node.parent


def our_nodes(dump: str) -> Iterator[Node]:
    """Those outside our models of Apple's library."""
    models = tuple(map(str, MODELS_OF_METAL))
    file = line = ""
    node = None
    for row in dump.splitlines():
        text = row.lstrip("|`- ")
        # The dump names a file or a line only when it changes.
        head = text.replace("<scratch space>", "scratch").partition("'")[0]
        for name, number in PLACE.findall(head):
            file, line = (file if name == "line" else name), number
        depth = len(row) - len(text)
        while node and node.depth >= depth:
            node = node.parent
        node = Node(text, f"{file}:{line}", depth, node)
        if file and not file.startswith(models):
            yield node


def is_in_referenced_element(node: Node) -> bool:
    """Whether this is a vector, one element of which is used as more than a value or a target."""
    if not (node.parent and VECTOR.match(node.text) and ELEMENT.match(node.parent.text)):
        return False
    user = next(above for above in node.parent.ancestors() if not SAME_OBJECT.match(above.text))
    return not READ_OR_WRITE.match(user.text)


def tree_findings(dump: str) -> Iterator[str]:
    calls: dict[str, set[str]] = {}  # by the addresses of functions
    places: dict[str, str] = {}
    for node in our_nodes(dump):
        if SUSPECT.search(node.text) and not GENERATED.search(node.text):
            yield from (f"{node.place}: {why}" for why in RULES if RULES[why].search(node.text))
        if is_in_referenced_element(node):
            yield f"{node.place}: pointer or reference to an element of a vector"
        if function := FUNCTION.match(node.text):
            places[function[1]] = node.place
            if function[2]:  # an earlier declaration leads here
                calls.setdefault(function[2], set()).add(function[1])
        elif called := CALLED.match(node.text):
            callers = filter(None, (FUNCTION.match(above.text) for above in node.ancestors()))
            if caller := next(callers, None):
                calls.setdefault(caller[1], set()).add(called[1] or called[2])
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as cycle:
        # Metal allows it only with a call stack, which our pipelines do not reserve.
        yield f"{places[cycle.args[1][0]]}: recursion"


def attribute_findings(text: str) -> Iterator[str]:
    for attribute in re.findall(r"\[\[\s*(\w+)", text):
        if attribute not in ATTRIBUTES:
            yield f"unknown attribute {attribute}"
    for name, signature in re.findall(r"kernel void (\w+)\(([^{]*)\{", text):
        slots = [int(slot) for slot in re.findall(r"buffer\((\d+)\)", signature)]
        if slots != list(range(min(len(slots), 31))):
            yield f"{name}: buffer slots must count up from 0, to 30 at most"
        parameters = re.sub(r"<[^>]*>", "", signature).split(",")
        if not all("[[" in parameter for parameter in parameters):
            yield f"{name}: a parameter without an attribute"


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

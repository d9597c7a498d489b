"""The public names and parameters stay as they are recorded. PUNA_UPDATE_SURFACE=1 records them afresh."""

import ast
import os

from common import ROOT

# What private modules define for users, and where users find it.
EXPORTED = {
    "puna._base.Base": "puna.llama.Llama",
    "puna._session.Session": "puna.llama.Llama",
    "puna.ray._bulk": "puna.ray",
    "puna.ray._serving": "puna.ray",
}


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def describe(owner, body):
    for node in body:
        if isinstance(node, ast.ClassDef) and is_public(node.name):
            yield f"{owner}.{node.name}"
            yield from describe(f"{owner}.{node.name}", node.body)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and is_public(node.name):
            yield f"{owner}.{node.name}"
            yield from (f"{owner}.{node.name} {place} {own.arg}" for place, own in enumerate(node.args.args))
            yield from (f"{owner}.{node.name} keyword {own.arg}" for own in node.args.kwonlyargs)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from (f"{owner}.{own.id}" for own in targets if isinstance(own, ast.Name) and is_public(own.id))


def test_the_public_names_are_those_recorded():
    found = set()
    for folder in (ROOT / "python", ROOT / "compat"):
        for path in (path for package in ("puna", "llama_cpp") for path in folder.glob(f"{package}/**/*.py")):
            module = ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
            lines = {module, *describe(module, ast.parse(path.read_text("utf-8")).body)}
            if is_public(path.stem):
                found |= lines
            for inner, outer in EXPORTED.items():
                found |= {outer + line.removeprefix(inner) for line in lines if line.startswith(f"{inner}.")}
    record = ROOT / "surface/python.txt"
    if os.environ.get("PUNA_UPDATE_SURFACE"):
        record.write_text("".join(f"{line}\n" for line in sorted(found)))
    recorded = set(record.read_text().splitlines())
    assert (sorted(recorded - found), sorted(found - recorded)) == ([], [])

"""Finds which Rust source file uses which, by reading paths and following re-exports."""

import re
from dataclasses import dataclass, field
from pathlib import Path

Segments = tuple[str, ...]

COMMENTS_AND_LITERALS = re.compile(
    r"""//[^\n]*|\bb?r(#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)'""", re.S
)
USE = re.compile(r"^ *(pub(?:\(\w+\))? )?use ([^;]+);", re.M)
ITEM = re.compile(
    r"^(?:pub\S* )?(?:async |const )?(?:fn|struct|enum|trait|type|const|static) (\w+)", re.M
)


def expand(tree: str) -> list[str]:
    """Turns `a::{b, c::{d}}` into `a::b` and `a::c::d`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        return [prefix] if prefix else []
    parts, depth = [""], 0
    for character in rest[:-1]:
        depth += (character == "{") - (character == "}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [prefix + path for part in parts for path in expand(part)]


@dataclass
class Module:
    file: Path
    items: set[str]
    imports: dict[str, Segments] = field(default_factory=dict)
    globs: list[Segments] = field(default_factory=list)
    # The paths that its code needs. A re-export is not among them.
    used: list[Segments] = field(default_factory=list)


def read_module(file: Path) -> Module:
    code = COMMENTS_AND_LITERALS.sub("", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
    body = USE.sub("", code)
    module, words = Module(file, set(ITEM.findall(body))), set(re.findall(r"(?<!mod )\b\w+", body))
    for is_public, tree in USE.findall(code):
        for written in expand(" ".join(tree.split())):
            text, _, alias = written.partition(" as ")
            path = tuple(text.removesuffix("::self").split("::"))
            if path[-1] == "*":
                module.globs.append(path[:-1])
            else:
                module.imports[alias or path[-1]] = path
            if not is_public or (alias or path[-1]) in words:
                module.used.append(path)
    module.used += [tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", body)]
    return module


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules: dict[Segments, Module] = {}
        for file in sorted(source.rglob("*.rs")):
            name = file.relative_to(source).with_suffix("").parts
            if "tests" not in name and name != ("main",):
                self.modules[name[:-1] if name[-1] in ("mod", "lib") else name] = read_module(file)

    def resolve(self, at: Segments, path: Segments) -> Segments | None:
        """The module that defines what `path` names in module `at`, if it is in this crate."""
        if not path:
            return at
        first, rest, module = path[0], path[1:], self.modules[at]
        relative = {"crate": (), "self": at, "super": at[:-1]}
        if first in relative:
            return self.resolve(relative[first], rest)
        if (*at, first) in self.modules:
            return self.resolve((*at, first), rest)
        if first in module.items:
            return at
        if module.imports.get(first, path)[0] != first:
            return self.resolve(at, module.imports[first] + rest)
        children = ((*at, glob[-1]) for glob in module.globs)
        return next(
            (c for c in children if c in self.modules and first in self.modules[c].items), None
        )

    def graph(self) -> dict[Segments, set[Segments]]:
        """For each module, the others that it uses."""
        graph: dict[Segments, set[Segments]] = {}
        for name, module in self.modules.items():
            found = {self.resolve(name, path) for path in module.used}
            graph[name] = {other for other in found if other is not None and other != name}
        return graph


def cycles(graph: dict[Segments, set[Segments]]) -> list[list[Segments]]:
    """Each group of modules that all reach one another."""
    reach = {name: set(used) for name, used in graph.items()}
    for via in graph:
        for reached in reach.values():
            if via in reached:
                reached |= reach[via]
    groups = {frozenset(b for b in reach[a] if a in reach[b]) for a in graph}
    return sorted(sorted(group) for group in groups if group)

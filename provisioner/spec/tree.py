"""YAML text to plain data, with the line of every key and item.

Scalars stay text, and the field that receives one says what it means. That is why `2:8` is
never 128, `no` is not false, and `1.10` keeps its zero. Only null is recognised here.
"""

from __future__ import annotations

import re
from typing import Any, NoReturn

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from provisioner.spec.problems import Location, Problem, quote
from provisioner.spec.syntax import (
    MAX_DEPTH,
    STRAY_SPACE,
    STRAY_SPACE_ADVICE,
    compose,
    kind_of,
    line_of,
    refuse,
)
from provisioner.spec.text import MAX_BYTES

# What a file may come to with its aliases written out: ample for 10,000 hosts.
_MAX_VALUES = 200_000
_MAX_CHARACTERS = 2 * MAX_BYTES

# What word processors and web pages leave in pasted text, and YAML takes for part of a value.
_PASTED = {
    re.compile("^[\u2018\u201c\u201e]"): "this starts with a curly quote; use a straight one",
    STRAY_SPACE: STRAY_SPACE_ADVICE,
}


class Tree:
    """The data in one YAML text. `problems` are the faults that did not stop the reading."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self._characters = self._values = 0
        root = compose(text, source)
        self.lines: dict[Location, int] = {(): line_of(root) if root else 1}
        self.problems: list[Problem] = []
        self.data: Any = self._convert(root, (), 0) if root else {}

    def _convert(self, node: Node, at: Location, depth: int) -> Any:
        self._admit(node, depth)
        if isinstance(node, MappingNode):
            return self._mapping(node, at, depth)
        if isinstance(node, SequenceNode):
            self.lines.update({(*at, i): line_of(item) for i, item in enumerate(node.value)})
            return [self._convert(item, (*at, i), depth + 1) for i, item in enumerate(node.value)]
        return self._text(node)

    def _mapping(self, node: Node, at: Location, depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {}
        seen: dict[str, int] = {}
        # Merges go first, so that the mapping's own keys win.
        for key, value in sorted(node.value, key=lambda pair: kind_of(pair[0]) != "merge"):
            if not isinstance(key, ScalarNode):
                self._refuse(key, "a key must be text; quote a value that starts with '{'")
            self._admit(key, depth)
            name = self._text(key) or key.value
            if name in seen:
                advice = f"duplicate key {quote(name)}, first on line {seen[name]}; keep one"
                self.problems.append(Problem(at, advice, line_of(key)))
            elif kind_of(key) == "merge":
                data.update(self._merged(value, at, depth))
            else:
                self.lines[(*at, name)] = line_of(key)
                data[name] = self._convert(value, (*at, name), depth + 1)
            seen.setdefault(name, line_of(key))
        return data

    def _merged(self, node: Node, at: Location, depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for part in reversed(node.value if isinstance(node, SequenceNode) else [node]):
            if not isinstance(part, MappingNode):
                self._refuse(node, "'<<' merges a mapping, as in '<<: *anchor'")
            data.update(self._convert(part, at, depth + 1))
        return data

    def _text(self, node: Any) -> str | None:
        text: str = node.value
        if kind_of(node) == "null":
            return None
        if text.isascii():
            return text
        for sign, advice in _PASTED.items():
            if not node.style and sign.search(text):
                self._refuse(node, advice)
        # JSON, which is YAML too, writes an emoji as two escaped halves. This joins them.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def _admit(self, node: Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MAX_VALUES or self._characters > _MAX_CHARACTERS:
            self._refuse(node, "the file is too large once its aliases are written out")
        if depth > MAX_DEPTH:
            self._refuse(node, "aliases are nested too deeply, or one refers to itself")

    def _refuse(self, node: Node, message: str) -> NoReturn:
        refuse(self._source, line_of(node), message)

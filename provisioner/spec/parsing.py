"""YAML text to plain data, with the line of every key and item.

Scalars stay text, and the field that receives one says what it means. That is why `2:8` is
never 128, `no` is not false, and `1.10` keeps its zero. Only null is recognised here.
"""

from __future__ import annotations

from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from provisioner.errors import InputError
from provisioner.spec.problems import Location, Problem, quote
from provisioner.spec.text import MAX_BYTES

_MAX_DEPTH = 32
# What a file may come to with its aliases written out: ample for 10,000 hosts in long form.
_MAX_VALUES = 150_000
_MAX_CHARACTERS = 2 * MAX_BYTES

_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"str", "int", "float", "bool", "null", "timestamp", "value", "merge", "seq", "map"}
_SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and quote text that holds ': '",
    "cannot start any token": "put the value in quotes",
    "undefined alias": "define the anchor first, or quote text that starts with '*'",
    "expected <block end>": "check the indentation and the quotes",
    "could not find expected ':'": "write 'key: value', with a space after the colon",
}


class Tree:
    """The data in one YAML text. `problems` are the faults that did not stop the reading."""

    def __init__(self, text: str, source: str) -> None:
        self.lines: dict[Location, int] = {}
        self.problems: list[Problem] = []
        self._source = source
        self._characters = self._values = 0
        root = self._compose(text)
        self.lines[()] = _line(root) if root else 1
        self.data: Any = self._convert(root, (), 0) if root else {}

    def _compose(self, text: str) -> Node | None:
        yaml = YAML(typ="safe", pure=True)
        yaml.composer.warn_double_anchors = False
        try:
            roots = [root for root in yaml.compose_all(text) if _kind(root) != "null"]
        except MarkedYAMLError as error:
            self._refuse(*_syntax_fault(error))
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            self._refuse(line, f"remove the control character U+{error.character:04X}")
        except RecursionError:
            self._refuse(1, "this is nested too deeply")
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:
            # ruamel lets a bad \U escape or %YAML version through as a built-in error.
            self._refuse(yaml.reader.line + 1, f"invalid YAML: {error}")
        if len(roots) > 1:
            self._refuse(_line(roots[1]), "a second document starts here; give it its own file")
        return roots[0] if roots else None

    def _convert(self, node: Node, at: Location, depth: int) -> Any:
        self._admit(node, depth)
        if isinstance(node, MappingNode):
            return self._mapping(node, at, depth)
        if isinstance(node, SequenceNode):
            self.lines.update({(*at, i): _line(item) for i, item in enumerate(node.value)})
            return [self._convert(item, (*at, i), depth + 1) for i, item in enumerate(node.value)]
        return None if _kind(node) == "null" else _text(node)

    def _mapping(self, node: Node, at: Location, depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {}
        seen: dict[str, int] = {}
        # Merges go first, so that the mapping's own keys win.
        for key, value in sorted(node.value, key=lambda pair: _kind(pair[0]) != "merge"):
            if not isinstance(key, ScalarNode):
                self._refuse(_line(key), "a key must be text; quote a value that starts with '{'")
            self._admit(key, depth)
            name = _text(key)
            if name in seen:
                advice = f"duplicate key {quote(name)}, first on line {seen[name]}; keep one"
                self.problems.append(Problem(at, advice, _line(key)))
            elif _kind(key) == "merge":
                data.update(self._merged(value, at, depth))
            else:
                self.lines[(*at, name)] = _line(key)
                data[name] = self._convert(value, (*at, name), depth + 1)
            seen.setdefault(name, _line(key))
        return data

    def _merged(self, node: Node, at: Location, depth: int) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for part in reversed(node.value if isinstance(node, SequenceNode) else [node]):
            if not isinstance(part, MappingNode):
                self._refuse(_line(node), "'<<' merges a mapping, as in '<<: *anchor'")
            data.update(self._convert(part, at, depth + 1))
        return data

    def _admit(self, node: Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if self._values > _MAX_VALUES or self._characters > _MAX_CHARACTERS:
            self._refuse(_line(node), "the file is too large once its aliases are written out")
        if depth > _MAX_DEPTH:
            self._refuse(_line(node), "this is nested too deeply, or an alias refers to itself")
        if _kind(node) not in _PLAIN_TAGS:
            self._refuse(_line(node), "YAML tags are not supported; quote text that starts with !")

    def _refuse(self, line: int, message: str) -> NoReturn:
        raise InputError(Problem((), message, line).describe(self._source)) from None


def _syntax_fault(error: MarkedYAMLError) -> tuple[int, str]:
    """The line and the message, without ruamel's excerpt of the file, which may hold a secret."""
    problem = error.problem or "cannot be read"
    line = (error.problem_mark or error.context_mark).line + 1
    message = f"invalid YAML: {problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    hint = next((hint for sign, hint in _SYNTAX_HINTS.items() if sign in problem), None)
    return line, f"{message}; {hint}" if hint else message


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix(_TAG)


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _text(node: Node) -> str:
    """JSON, which is YAML too, writes an emoji as two escaped halves. This joins them."""
    text: str = node.value
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

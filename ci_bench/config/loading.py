"""Parses the text of thresholds.yaml, and of a trial file.

The YAML nodes are walked together with the expected types. That gives every error a line number, and keeps
YAML's implicit types (`on` is true, `010` is eight, `1e4` is text) away from job names and figures.
"""

import difflib
import re
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from ci_bench.config.thresholds import Thresholds
from ci_bench.core import parse, size_limits
from ci_bench.core.errors import CiBenchError, ThresholdsError
from ci_bench.core.run import METRICS
from ci_bench.core.text import clean, code

T = TypeVar("T")

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class InvalidYaml(Exception):
    """An error at a known line of a YAML file."""

    def __init__(self, where: yaml.Node | yaml.Event, problem: str) -> None:
        line = where.start_mark.line + 1 if where.start_mark else 1
        super().__init__(f"line {line}: {problem}")


def parse_thresholds(content: bytes, name: str) -> Thresholds:
    """Parses one file, without following `extends`."""
    if len(content) > size_limits.THRESHOLDS_BYTES:
        limit = size_limits.THRESHOLDS_BYTES // 1024
        raise ThresholdsError(f"{name}: larger than the limit of {limit} KiB; check that it is the right file")
    return parse_yaml(content, name, Thresholds, ThresholdsError)


def parse_yaml(content: bytes, name: str, kind: type[T], error_kind: type[CiBenchError]) -> T:
    try:
        check_yaml_limits(content)
        root = yaml.compose(content, yaml.SafeLoader) or yaml.ScalarNode(_NULL, "")
        parsed: T = _convert(root, inspect.type_info(kind), "")
    except InvalidYaml as error:
        raise error_kind(f"{name}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "check the indentation, brackets and quotes on this line and the one before"
        if "alias" in str(error.context):
            hint = "put quotes around a value that starts with *"
        elif "\\t" in str(error.problem):
            hint = "indent with spaces, not tabs"
        raise error_kind(f"{name}, line {line}: not valid YAML: {clean(str(error.problem), 200)}; {hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise error_kind(f"{name}: not readable as text; save it as UTF-8") from None
    return parsed


def check_yaml_limits(content: bytes) -> None:
    """Rejects deep nesting and alias bombs before anything is built."""
    nodes = 0
    sizes_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []  # each with its anchor, and the count of nodes before it
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes))
            sizes_by_anchor[event.anchor] = size_limits.YAML_NODES  # an alias inside its own anchor is endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before = open_collections.pop()
            sizes_by_anchor[anchor] = nodes - nodes_before
        nodes += sizes_by_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > size_limits.YAML_DEPTH:
            raise InvalidYaml(event, f"nested deeper than the limit of {size_limits.YAML_DEPTH} levels; use fewer")
        if nodes > size_limits.YAML_NODES:
            raise InvalidYaml(event, f"more than the limit of {size_limits.YAML_NODES:,} values; use fewer aliases")


def _convert(node: yaml.Node, declared: inspect.Type, path: str) -> Any:
    """Converts the node to the declared type. `path` names it in messages, as in `baseline.last`."""
    allowed = _union_members(declared)
    expected = next(each for each in allowed if not isinstance(each, inspect.NoneType))
    may_be_null = any(isinstance(each, inspect.NoneType) for each in allowed)
    # A section whose lines are all commented out is empty, and must not turn its metric off.
    is_empty_section = node.value == "" and isinstance(expected, inspect.StructType)
    if node.tag == _NULL and may_be_null and not is_empty_section:
        return None
    if isinstance(expected, inspect.StructType):
        return _convert_section(node, expected, path)
    if isinstance(expected, inspect.DictType):
        return _convert_mapping(node, expected, path)
    if isinstance(expected, inspect.ListType):  # one item may stand without brackets
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [_convert(item, expected.item_type, path) for item in items]
    if not isinstance(node, yaml.ScalarNode) or node.tag == _NULL:
        raise InvalidYaml(node, f"{code(path)} must be a single value; write one after the colon, with no list or keys")
    try:
        return _convert_scalar(node.value, expected, is_count=_is_large_count(path))
    except ValueError as error:
        problem = parse.with_advice(error, _value_advice(expected))
        raise InvalidYaml(node, f"{code(path)}: {code(node.value)} {problem}") from None


def _convert_section(node: yaml.Node, expected: inspect.StructType, path: str) -> Any:
    types = {each.name: each.type for each in expected.fields}
    entries = _read_entries(node, path, list(types))
    for each in expected.fields:
        if each.required and each.name not in entries:
            raise InvalidYaml(node, f"{code(path) if path else 'the file'} lacks {code(each.name)}; add that key")
    return expected.cls(**{key: _convert(item, types[key], _join_path(path, key)) for key, item in entries.items()})


def _convert_mapping(node: yaml.Node, expected: inspect.DictType, path: str) -> dict[str, Any]:
    known_keys = None
    if isinstance(expected.key_type, inspect.LiteralType):
        known_keys = list(map(str, expected.key_type.values))
    entries = _read_entries(node, path, known_keys)
    return {key: _convert(item, expected.value_type, _join_path(path, key)) for key, item in entries.items()}


def _is_large_count(path: str) -> bool:
    """Whether 1.500 means 1500 at this path, as it does in `metrics.total_tokens.max`."""
    found = re.search(r"metrics\.(\w+)\.(max|min_increase)$", path)
    return found is not None and found[1] in METRICS and METRICS[found[1]].unit in ("tokens", "calls", "ms")


def _union_members(expected: inspect.Type) -> list[inspect.Type]:
    if isinstance(expected, inspect.Metadata):
        return _union_members(expected.type)
    if isinstance(expected, inspect.UnionType):
        return [plain for member in expected.types for plain in _union_members(member)]
    return [expected]


def _join_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _read_entries(node: yaml.Node, path: str, known: list[str] | None) -> dict[str, yaml.Node]:
    """Returns a mapping's values by key. `known` is None where the keys are the user's own names."""
    if node.tag == _NULL:
        return {}
    if not isinstance(node, yaml.MappingNode):
        name = code(path) if path else "the file"
        keys = f", with keys such as {', '.join(known[:4])}" if known else ""
        raise InvalidYaml(node, f"{name} must be a mapping; write `key: value` pairs{keys}")
    inherited: dict[str, yaml.Node] = {}
    own: dict[str, yaml.Node] = {}
    for key_node, item in node.value:
        if key_node.tag == _MERGE:
            sources = item.value if isinstance(item, yaml.SequenceNode) else [item]
            for source in sources:
                inherited = _read_entries(source, path, known) | inherited
            continue
        key = _read_key(key_node, path, known)
        if key in own:
            raise InvalidYaml(key_node, f"{code(_join_path(path, key))} is given twice; keep one")
        own[key] = item
    return inherited | own


def _read_key(node: yaml.Node, path: str, known: list[str] | None) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InvalidYaml(node, "a key must be plain text; put it in quotes")
    if known is None:
        return str(node.value)
    key = parse.snake_case(node.value)
    if key not in known:
        raise InvalidYaml(node, f"unknown key {code(_join_path(path, node.value))}; {_suggest_key(key, known)}")
    return key


def _suggest_key(unknown_key: str, known: list[str]) -> str:
    if unknown_key.isdecimal():  # YAML reads {max: 500,000} as two entries
        return "inside { }, write a number without a comma"
    nearest = difflib.get_close_matches(unknown_key, known, n=1, cutoff=0.45)
    if nearest:
        return f"did you mean {code(nearest[0])}?"
    return f"use one of {', '.join(known)}"


def _value_advice(expected: inspect.Type) -> str:
    if not isinstance(expected, inspect.IntType | inspect.FloatType):
        return "correct the value"
    kind = "a whole number" if isinstance(expected, inspect.IntType) else "a number"
    lowest = f"from {expected.ge or 0:g}" if expected.gt is None else f"above {expected.gt:g},"
    highest = f" to {expected.le:,.0f}" if expected.le and expected.le < size_limits.NUMBER else ""
    return f"write {kind} {lowest} up{highest}"


def _convert_scalar(text: str, expected: inspect.Type, is_count: bool) -> object:
    match expected:
        case inspect.BoolType():
            return parse.boolean(text)
        case inspect.DateTimeType():
            return parse.time(text)
        case inspect.LiteralType(values=values):
            return parse.choice(text, list(map(str, values)))
        case inspect.IntType() | inspect.FloatType():
            whole = isinstance(expected, inspect.IntType)
            bounds: dict[str, Any] = {"gt": expected.gt, "ge": expected.ge, "le": expected.le}
            kind: Any = Annotated[int if whole else float, msgspec.Meta(**bounds)]
            try:
                return msgspec.convert(parse.number(text, whole=whole or is_count), kind)
            except msgspec.ValidationError:
                raise ValueError("is not allowed here") from None
    return text

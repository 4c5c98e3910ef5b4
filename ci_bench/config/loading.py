"""Reads thresholds.yaml.

The YAML nodes are walked beside the types of `Thresholds`. That gives every error its line, and keeps YAML's own
guesses (`on` is true, `010` is eight, `1e4` is text) away from series names and figures.

Follows `extends`: a thresholds file on top of its parent, which may have a parent of its own.

Where thresholds files can lie, and reading them from there.
"""

import difflib
import os
import posixpath
import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import yaml
from msgspec import Struct, field, inspect

from ci_bench.config.thresholds import Thresholds, on_top_of
from ci_bench.core import parse, size_limits
from ci_bench.core.errors import GitHubError, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.metrics import METRICS
from ci_bench.core.text import clean, code, without_secrets

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


class Mistake(Exception):
    """A mistake at a known line of the file."""

    def __init__(self, where: yaml.Node | yaml.Event, problem: str) -> None:
        line = where.start_mark.line + 1 if where.start_mark else 1
        super().__init__(f"line {line}: {problem}")


def parse_thresholds(content: bytes, name: str) -> Thresholds:
    """One file, without any that it extends."""
    if len(content) > size_limits.THRESHOLDS_BYTES:
        raise ThresholdsError(f"{name}: larger than the limit of {size_limits.THRESHOLDS_BYTES // 1024} KiB")
    try:
        check_size(content)
        root = yaml.compose(content, yaml.SafeLoader)
        thresholds: Thresholds = _value(root, inspect.type_info(Thresholds), "") if root else Thresholds()
    except Mistake as error:
        raise ThresholdsError(f"{name}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
        if "alias" in str(error.context):
            hint = "; put quotes around a value that starts with *"
        raise ThresholdsError(f"{name}, line {line}: not valid YAML: {clean(str(error.problem), 200)}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise ThresholdsError(f"{name}: not readable as text; save it as UTF-8") from None
    return thresholds


def check_size(content: bytes) -> None:
    """Refuse deep nesting and alias bombs before anything is built."""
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
            raise Mistake(event, f"nested deeper than the limit of {size_limits.YAML_DEPTH} levels")
        if nodes > size_limits.YAML_NODES:
            raise Mistake(event, f"more than the limit of {size_limits.YAML_NODES:,} values, with aliases expanded")


def _value(node: yaml.Node, declared: inspect.Type, path: str) -> Any:
    """The node as a value of the declared type. `path` names it in messages, as in `baseline.last`."""
    allowed = _members(declared)
    expected = next(each for each in allowed if not isinstance(each, inspect.NoneType))
    may_be_null = any(isinstance(each, inspect.NoneType) for each in allowed)
    # A section whose lines are all commented out is empty, and must not turn its metric off.
    is_an_empty_section = node.value == "" and isinstance(expected, inspect.StructType)
    if node.tag == _NULL and may_be_null and not is_an_empty_section:
        return None
    if isinstance(expected, inspect.StructType):
        return _section(node, expected, path)
    if isinstance(expected, inspect.DictType):
        return _mapping(node, expected, path)
    if isinstance(expected, inspect.ListType):  # one item may stand without brackets
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [_value(item, expected.item_type, path) for item in items]
    if not isinstance(node, yaml.ScalarNode) or node.tag == _NULL:
        raise Mistake(node, f"{code(path)} must be a single value")
    try:
        return _scalar(node.value, expected, is_count=_is_a_large_count(path))
    except ValueError as error:
        raise Mistake(node, f"{code(path)}: {code(node.value)} {error}") from None


def _section(node: yaml.Node, expected: inspect.StructType, path: str) -> Any:
    types = {each.name: each.type for each in expected.fields}
    entries = _entries(node, path, list(types))
    for each in expected.fields:
        if each.required and each.name not in entries:
            raise Mistake(node, f"{code(path)} lacks {code(each.name)}")
    return expected.cls(**{key: _value(item, types[key], _joined(path, key)) for key, item in entries.items()})


def _mapping(node: yaml.Node, expected: inspect.DictType, path: str) -> dict[str, Any]:
    known_keys = None
    if isinstance(expected.key_type, inspect.LiteralType):
        known_keys = list(map(str, expected.key_type.values))
    entries = _entries(node, path, known_keys)
    return {key: _value(item, expected.value_type, _joined(path, key)) for key, item in entries.items()}


def _is_a_large_count(path: str) -> bool:
    """Whether the value at `path` is one in which 1.500 means 1500, as in `metrics.total_tokens.max`."""
    found = re.search(r"metrics\.(\w+)\.(max|min_increase)$", path)
    return found is not None and found[1] in METRICS and METRICS[found[1]].unit in ("tokens", "calls", "ms")


def _members(expected: inspect.Type) -> list[inspect.Type]:
    """The plain types of a union."""
    if isinstance(expected, inspect.Metadata):
        return _members(expected.type)
    if isinstance(expected, inspect.UnionType):
        return [plain for member in expected.types for plain in _members(member)]
    return [expected]


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _entries(node: yaml.Node, path: str, known: list[str] | None) -> dict[str, yaml.Node]:
    """A mapping's values by key; `known` is None where the keys are the user's own names."""
    if node.tag == _NULL:
        return {}
    if not isinstance(node, yaml.MappingNode):
        name = code(path) if path else "the file"
        raise Mistake(node, f"{name} must be a mapping of `key: value` pairs, or null")
    inherited: dict[str, yaml.Node] = {}
    own: dict[str, yaml.Node] = {}
    for key_node, item in node.value:
        if key_node.tag == _MERGE:
            sources = item.value if isinstance(item, yaml.SequenceNode) else [item]
            for source in sources:
                inherited = _entries(source, path, known) | inherited
            continue
        key = _key(key_node, path, known)
        if key in own:
            raise Mistake(key_node, f"{code(_joined(path, key))} is given twice; keep one")
        own[key] = item
    return inherited | own


def _key(node: yaml.Node, path: str, known: list[str] | None) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise Mistake(node, "a key must be plain text; put it in quotes")
    if known is None:
        return str(node.value)
    key = parse.snake_case(node.value)
    if key not in known:
        raise Mistake(node, f"unknown key {code(_joined(path, node.value))}; {_hint(key, known)}")
    return key


def _hint(unknown_key: str, known: list[str]) -> str:
    if unknown_key.isdecimal():  # YAML reads {max: 500,000} as two entries
        return "inside { }, write a number without a comma"
    nearest = difflib.get_close_matches(unknown_key, known, n=1, cutoff=0.45)
    if nearest:
        return f"did you mean {code(nearest[0])}?"
    return f"the keys here are {', '.join(known)}"


def _scalar(text: str, expected: inspect.Type, is_count: bool) -> object:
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
            except msgspec.ValidationError as error:
                raise ValueError(f"is not allowed here: {str(error).lower()}") from None
    return text


RemoteFileAt = Callable[[str, str, str], bytes | None]  # takes a repository, a path and a ref


class File(NamedTuple):
    path: str
    ref: str | None = None  # None for a file on disk
    repository: str | None = None  # None for the job's own

    def __str__(self) -> str:
        if self.repository:
            return f"{self.repository}/{self.path}@{self.ref}"
        return f"{self.path} at {self.ref}" if self.ref else self.path

    @property
    def is_committed_here(self) -> bool:
        return self.ref is not None and self.repository is None


class Repository(Struct, frozen=True, kw_only=True):
    """Files as they were committed, which a job cannot have changed."""

    root: Path  # its checkout, if it has one, is this folder or lies within it
    file_at: Callable[[str, str], bytes | None]  # takes a path and a ref
    commit: str | None = None
    bases: tuple[str, ...] = ()  # a pull request gets the thresholds of the first of these refs that has any
    edits: Callable[[str], bool] = lambda path: False  # whether the pull request is known to change a path
    starts: Callable[[], list[str]] = list  # the commits from which the pull request can have inherited a file


class ThresholdsSource(Struct, frozen=True, kw_only=True):
    named: str | None = None  # the file that the user chose
    folder: Path = field(default_factory=Path)  # where a relative name starts
    repository: Repository | None = None
    remote_file_at: RemoteFileAt | None = None

    def read(self, file: File) -> bytes | None:
        """None if there is no such file."""
        try:
            if file.ref is None:
                return self._read_from_disk(file.path)
            if file.repository and self.remote_file_at:
                return self.remote_file_at(file.repository, file.path, file.ref)
            if file.is_committed_here and self.repository:
                return self.repository.file_at(file.path, file.ref)
            return None
        except GitHubError as error:
            kind = ThresholdsUnreachable if error.is_outage or error.status == 401 else ThresholdsError
            problem = f"{code(str(file), 200)} cannot be read ({code(str(error), 200)})"
            raise kind(f"{problem}; {error.advice('`contents: read`')}") from None

    def normal_path(self, name: str) -> Path:
        """Links are not resolved: a pull request could turn the file into one that leads out of the workspace."""
        return Path(os.path.normpath(self.folder / name))

    def _read_from_disk(self, name: str) -> bytes | None:
        if self.repository:
            path = self.normal_path(name)
            is_there = os.path.isfile(path)  # noqa: PTH113 - a pull request could have put a pipe or a folder there
        else:
            path = self.folder / name
            is_there = os.path.exists(path)  # noqa: PTH110 - pathlib's raises on some paths
        return read_thresholds(path) if is_there else None


def read_thresholds(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size_limits.THRESHOLDS_BYTES + 1)
    except OSError as error:
        raise ThresholdsError(f"{path}: cannot read the thresholds: {error.strerror}") from error


def same_text(one: bytes | None, other: bytes | None) -> bool:
    """A Windows checkout changes line endings."""
    if one is None or other is None:
        return one is other
    return one.splitlines() == other.splitlines()


Read = Callable[[File], bytes | None]
_IN_ANOTHER_REPOSITORY = re.compile(r"([\w-]+/(?!\.+/)[\w.-]+)/(.+?)@(\S+)")


class Chain:
    """A file and its parents. If loading fails, it tells how far it got."""

    def __init__(self, file: File, content: bytes, read: Read) -> None:
        self.last_file = file
        self._content, self._read = content, read
        self._loaded: dict[File, Thresholds] = {}

    def load(self) -> Thresholds:
        # which loads yaml

        content: bytes | None = self._content
        while True:
            file = self.last_file
            if content is None:
                raise ThresholdsError(_not_found(list(self._loaded)[-1], file))
            self._loaded[file] = parse_thresholds(content, str(file))
            extends = (self._loaded[file].extends or "").strip()
            if not extends:
                return self.loaded
            parent = _parent_of(file, extends)
            _refuse_an_endless_chain([*self._loaded, parent])
            self.last_file = parent
            content = self._read(parent)

    @property
    def loaded(self) -> Thresholds:
        """What the files that did load say."""
        return reduce(on_top_of, reversed(self._loaded.values())) if self._loaded else Thresholds()


def _parent_of(file: File, extends: str) -> File:
    """A path starts at the folder of the file that names it, and stays in that file's repository and commit."""
    if "://" in extends or not extends.isprintable() or len(extends) > size_limits.NAME_CHARS:
        problem = f"`extends` takes OWNER/REPO/PATH@REF or a path, not {code(without_secrets(extends))}"
        raise ThresholdsError(f"{file}: {problem}")
    remote = _IN_ANOTHER_REPOSITORY.fullmatch(extends)
    if remote:
        parent = File(posixpath.normpath(remote[2]), ref=remote[3], repository=remote[1])
    elif os.path.isabs(extends) and not file.repository:  # noqa: PTH117
        parent = File(extends)
    else:
        path = posixpath.join(file.path.replace("\\", "/"), "..", extends.replace("\\", "/"))
        parent = file._replace(path=posixpath.normpath(path))
    if parent.ref and parent.path.split("/")[0] in ("", ".."):
        raise ThresholdsError(f"{file}: `extends` names {code(extends, 200)}, which lies outside the repository")
    return parent


def _refuse_an_endless_chain(files: list[File]) -> None:
    names = " → ".join(code(str(file), 200) for file in files)
    if files[-1] in files[:-1]:
        raise ThresholdsError(f"`extends` forms a cycle: {names}")
    if len(files) > size_limits.THRESHOLDS_FILES:
        raise ThresholdsError(f"`extends` forms a cycle, or a chain of over {len(files) - 1} files: {names}")


def _not_found(file: File, parent: File) -> str:
    problem = f"{file} extends {code(str(parent), 200)}, which cannot be found"
    if parent.repository:
        return (
            f"{problem}; check the name, and that the input `baseline-token` (on the command line, GITHUB_TOKEN) "
            "has `contents: read` there"
        )
    return f"{problem}; a path starts at that file's folder, and another repository's file is OWNER/REPO/PATH@REF"

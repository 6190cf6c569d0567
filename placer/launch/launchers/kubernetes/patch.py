"""Changes to a manifest as a JSON patch (RFC 6902), which repeats nothing that it leaves alone."""

import re
from typing import Any

import yaml

from placer.core.errors import InputError, check_limit
from placer.core.files import read_text, unfenced, yaml_refusal

Path = tuple[str | int, ...]  # keys and list indices, from the top of the manifest

MOST_CHARACTERS = 1 << 20

# Kubernetes' YAML differs from PyYAML's on what else is a string, as with `y`, `1e3` and `0o17`.
_PLAIN_WORD = re.compile(r"(?i)(?!(y|n|yes|no|on|off|true|false|null)$)[a-z/][\w./~-]*", re.ASCII)


class Patch:
    """`document` is the manifest as `operations` leave it."""

    def __init__(self, document: Any) -> None:
        self.document = document
        self.operations: list[dict[str, Any]] = []

    def get(self, *path: str | int) -> Any:
        """None where the manifest has nothing."""
        value = self.document
        for step in path:
            if value is None:
                break
            if isinstance(value, dict) and isinstance(step, str):
                value = value.get(step)
            elif isinstance(value, list) and isinstance(step, int):
                value = value[step]
            else:
                raise _misshapen(path)
        return value

    def text(self, *path: str | int) -> str | None:
        """A string, which may be left out."""
        text = self.get(*path)
        if text is not None and not isinstance(text, str):
            raise _misshapen(path)
        return text

    def entries(self, *path: str | int) -> list[dict[str, Any]]:
        """A list of objects, which may be left out."""
        entries = self.get(*path) or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise _misshapen(path)
        return entries

    def put(self, path: Path, value: object) -> None:
        """Set a key, with any objects above it that are missing."""
        self.get(*path)  # which checks the shape
        while self.get(*path[:-1]) is None:
            path, value = path[:-1], {path[-1]: value}
        self._apply("add", path, value)

    def append(self, path: Path, entry: dict[str, Any]) -> None:
        if entries := self.entries(*path):
            self._apply("add", (*path, len(entries)), entry)
        else:
            self.put(path, [entry])

    def put_named(self, path: Path, entry: dict[str, Any]) -> None:
        """Add an entry to a list, or replace the one that has its name."""
        names = [each.get("name") for each in self.entries(*path)]
        if entry["name"] in names:
            self._apply("replace", (*path, names.index(entry["name"])), entry)
        else:
            self.append(path, entry)

    def _apply(self, operation: str, path: Path, value: object) -> None:
        pointer = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
        self.operations.append({"op": operation, "path": pointer, "value": value})
        self.document = _with(self.document, path, value)


def _with(container: Any, path: Path, value: object) -> Any:
    """A changed copy, since YAML's aliases make several places share one object."""
    step, rest = path[0], path[1:]
    if rest:
        value = _with(container[step], rest, value)
    if isinstance(step, int):
        return [*container[:step], value, *container[step + 1 :]]
    return container | {step: value}


def _misshapen(path: Path) -> InputError:
    return InputError(
        f"{'.'.join(map(str, path))} does not have the shape that Kubernetes gives it; check the "
        "file with `kubectl create --dry-run=server`"
    )


def load_manifest(path: str) -> object:
    text = unfenced(read_text(path))
    check_limit(len(text), MOST_CHARACTERS, "characters", "check that it is the job's manifest")
    try:
        documents = [each for each in yaml.safe_load_all(text.expandtabs()) if each is not None]
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise yaml_refusal(error) from None
    if len(documents) != 1:
        raise InputError(
            f"it holds {len(documents)} objects, and kubectl would patch each; give the job a file "
            "of its own"
        )
    return documents[0]


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if _PLAIN_WORD.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, width=1 << 30)

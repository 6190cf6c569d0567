"""The settings that a function of torchtitan's config_registry.py writes out as plain numbers."""

import ast
import math
import warnings
from contextlib import suppress

from placer.program.sources.command.options import Options

MOST_CHARACTERS = 1_000_000  # its syntax tree takes a hundred times its size

_SECTION_OF_CLASS = {"ParallelismConfig": "parallelism.", "TrainingConfig": "training."}
_CHECKPOINTING = {"FullAC": "full", "SelectiveAC": "selective"}


def settings_of_function(source: str, name: str) -> Options:
    """With those of the functions in the same file that it starts from.

    >>> source = "def big(): return Config(parallelism=ParallelismConfig(tensor_parallel_degree=8))"
    >>> settings_of_function(source, "big").number("parallelism.tensor-parallel-degree")
    8
    """
    settings: dict[str, object] = {}
    if len(source) > MOST_CHARACTERS:
        return Options()
    # Python reports deep nesting as a MemoryError, and the job will give any warning itself.
    unreadable = (SyntaxError, ValueError, RecursionError, MemoryError)
    with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
        body = ast.parse(source).body
        functions = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        _gather(name, functions, settings)
    return Options(settings)


def _gather(name: str, unread: dict[str, ast.FunctionDef], settings: dict[str, object]) -> None:
    if name not in unread:
        return
    for statement in unread.pop(name).body:
        for node in ast.walk(statement):
            match node:
                case ast.Call(ast.Name("model_registry"), [ast.Constant(flavor), *_]):
                    settings["model.flavor"] = flavor
                case ast.Call(ast.Name(called), keywords=keywords) if called in _SECTION_OF_CLASS:
                    section = _SECTION_OF_CLASS[called]
                    settings |= {f"{section}{each.arg}": _value(each.value) for each in keywords}
                case ast.Call(ast.Name(called)):
                    _gather(called, unread, settings)
                case ast.Name(called) if called in _CHECKPOINTING:
                    settings["activation_checkpoint.mode"] = _CHECKPOINTING[called]
                case ast.keyword("hf_assets_path", value):
                    settings["hf_assets_path"] = _value(value)
                case ast.Assign([ast.Attribute(ast.Attribute(attr=section), key)], value):
                    settings[f"{section}.{key}"] = _value(value)


def _value(node: ast.expr) -> object:
    """A constant, or a product of whole numbers. None for anything else."""
    match node:
        case ast.Constant(value):
            return value
        case ast.BinOp(left, ast.Mult(), right):
            factors = [each for each in (_value(left), _value(right)) if isinstance(each, int)]
            return math.prod(factors) if len(factors) == 2 else None
    return None

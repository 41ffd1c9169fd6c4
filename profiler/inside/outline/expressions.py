"""Works out a simple expression of the user's, such as `args.epochs + 1`, running none of it."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any

UNKNOWN: Any = object()

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int,
    "min": min,
    "max": max,
    "range": range,
    "trange": range,
}
_PASS_ITEMS_ON = ("enumerate", "tqdm", "track", "zip")  # or those of the first argument, for `zip`
_CONTAINERS = (list, tuple, dict, set, range)
_ENDLESS = 2**62  # A limit such as `sys.maxsize` is no limit.
_MAP_STYLE = 0  # torch's `_DatasetKind.Map`


def evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """The value, or UNKNOWN."""
    try:
        return _evaluate(node, names)
    except (ArithmeticError, TypeError, ValueError):
        return UNKNOWN


def evaluate_number(node: ast.expr, names: Mapping[str, Any]) -> float | None:
    value = evaluate(node, names)
    kind = type(value)
    if kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint")):
        return int(value)
    return value if kind in (int, float) and abs(value) < _ENDLESS else None


def evaluate_items(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """What a `for` goes through. A list stands as a range of its length."""
    if isinstance(node, ast.Call) and node.args and name_call(node) in _PASS_ITEMS_ON:
        items = evaluate_items(node.args[0], names)
        is_numbered = name_call(node) == "enumerate" and type(items) is range
        return range(len(items)) if is_numbered else items
    if isinstance(node, (ast.List, ast.Tuple)):
        return range(len(node.elts))
    items = evaluate(node, names)
    if str(type(items).__module__).startswith("tqdm"):
        items = _get_attribute(items, "iterable")
    return range(len(items)) if type(items) in (list, tuple, dict, set) else items


def evaluate_range(node: ast.expr, names: Mapping[str, Any]) -> range:
    """Empty, unless the `for` goes through a range or a list."""
    items = evaluate_items(node, names)
    return items if type(items) is range else range(0)


def is_loader(value: Any) -> bool:
    return _get_attribute(value, "collate_fn") is not UNKNOWN


def is_switched_off(test: ast.expr, names: Mapping[str, Any]) -> bool:
    """Whether the test needs a flag that is off, as in `if args.save and ...`."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return any(is_switched_off(each, names) for each in test.values)
    value = evaluate(test, names) if isinstance(test, (ast.Name, ast.Attribute)) else UNKNOWN
    return value is None or (type(value) in (bool, int, str) and not value)


def list_names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def list_calls(roots: Sequence[ast.AST]) -> list[ast.Call]:
    return [node for root in roots for node in ast.walk(root) if isinstance(node, ast.Call)]


def name_call(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _evaluate(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names.get(name, UNKNOWN)
        case ast.Attribute(owner, name):
            return _get_attribute(_evaluate(owner, names), name)
        case ast.Subscript(owner, ast.Constant(str(key))):
            return _get_item(_evaluate(owner, names), key)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](evaluate_number(left, names), evaluate_number(right, names))
        case ast.Call(ast.Name("len"), [argument]):
            sized = _evaluate(argument, names)
            has_batches = _get_attribute(sized, "_dataset_kind") is _MAP_STYLE
            return _count_batches(sized) if has_batches or type(sized) in _CONTAINERS else UNKNOWN
        case ast.Call(_, arguments) if arguments and name_call(node) in _FUNCTIONS:
            return _FUNCTIONS[name_call(node)](*(evaluate_number(x, names) for x in arguments))
    return UNKNOWN


def _count_batches(sized: Any) -> Any:
    try:
        return len(sized)
    except Exception:  # A sampler need not have a length.
        return UNKNOWN


def _get_attribute(owner: Any, name: str) -> Any:
    """A property is the user's code, so it comes back as it is, uncalled."""
    value = inspect.getattr_static(owner, name, UNKNOWN)
    if type(value) is MemberDescriptorType:
        try:
            return value.__get__(owner)
        except AttributeError:
            return UNKNOWN
    return _get_item(owner, name) if value is UNKNOWN else value


def _get_item(owner: Any, key: str) -> Any:
    if issubclass(type(owner), dict):
        return dict.get(owner, key, UNKNOWN)
    if type(owner).__module__.startswith("omegaconf"):
        node = _get_item(inspect.getattr_static(owner, "_content", UNKNOWN), key)
        return inspect.getattr_static(node, "_val", node)
    return UNKNOWN

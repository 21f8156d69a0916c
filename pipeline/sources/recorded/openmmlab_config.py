"""Read the text of an OpenMMLab config, which is Python and is never run."""

import ast
from typing import Any


def parse(text: str) -> dict[str, Any]:
    """Return the values that the config assigns. Whatever would have to be computed stays as its text."""
    config: dict[str, Any] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                config[name] = _value(value, config)
    return config


def kind(section: Any) -> str:
    """Return a section's `type` without the scope or the module that may come before it."""
    return str(section.get("type", "")).rpartition(".")[2] if isinstance(section, dict) else ""


def _value(node: ast.expr, earlier: dict[str, Any]) -> Any:
    """Return an expression's value. Tuples become lists, since configs use the two alike."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, earlier) for item in items]
        case ast.Name(id=name) if name in earlier:
            return earlier[name]
        case ast.Dict(keys=keys, values=values) if all(isinstance(key, ast.Constant) for key in keys):
            return {_value(key, earlier): _value(item, earlier) for key, item in zip(keys, values, strict=True) if key}
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg or "**": _value(keyword.value, earlier) for keyword in keywords}
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Dict() as entries], keywords=[]):
            return _value(entries, earlier)  # mmengine writes a dict this way if a key is no identifier.
    return ast.unparse(node)

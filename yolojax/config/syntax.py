"""Parsing a user's module, and listing what its statements import."""

import ast
from collections.abc import Iterator
from functools import cache

MAIN_GUARD = "__name__ == '__main__'"


class _DeadCodeRemover(ast.NodeTransformer):
    """Removes docstrings, and the `__main__` block, which never runs in a component's module."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_dead(statement)]
            if not body and not isinstance(node, ast.Module):
                body.append(ast.Pass())
        return node


def _is_dead(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
        case ast.If(test=test, orelse=[]):
            return ast.unparse(test) == MAIN_GUARD
    return False


@cache
def parse_statements(text: str) -> tuple[ast.stmt, ...]:
    """Returns the top-level statements of `text` without docstrings, and with one imported name in each import.

    Text with a syntax error gives one statement that holds the text. Importing the module reports the error.
    """
    try:
        module = _DeadCodeRemover().visit(ast.parse(text))
    except SyntaxError:
        return (ast.Expr(ast.Constant(text)),)
    statements: list[ast.stmt] = []
    for statement in module.body:
        match statement:
            case ast.Import(names=aliases):
                statements += [ast.Import([alias]) for alias in aliases]
            case ast.ImportFrom(module=parent, names=aliases, level=level):
                statements += [ast.ImportFrom(parent, [alias], level) for alias in aliases]
            case _:
                statements.append(statement)
    return tuple(statements)


def list_imports(statement: ast.stmt, package: str) -> Iterator[str]:
    """Yields the absolute name of each module that `statement` may import, at any depth, after its parent packages.

    Relative imports start at `package`. `from a import b` yields `a.b`, which may be an attribute or `a.*`.
    """
    for node in ast.walk(statement):
        match node:
            case ast.Import(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module=parent, names=aliases, level=level):
                names = [_resolve_name(f"{'.' * level}{parent or ''}", package, alias.name) for alias in aliases]
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                is_import = get_identifier(function) in ("import_module", "__import__")
                names = [_resolve_name(name, package)] if is_import else []
            case _:
                names = []
        for name in names:
            yield from list_with_parents(name)


def list_with_parents(name: str) -> list[str]:
    """Returns `a`, `a.b` and `a.b.c` for the module name `a.b.c`."""
    segments = name.split(".")
    return [".".join(segments[: index + 1]) for index in range(len(segments))]


def get_identifier(node: ast.AST) -> str | None:
    """Returns the name of a variable or an attribute, and None for any other `node`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def _resolve_name(name: str, package: str, member: str = "") -> str:
    level, parents = len(name) - len(name.lstrip(".")), package.split(".")
    segments = [*(parents[: len(parents) - level + 1] if level else []), name.lstrip("."), member]
    return ".".join(filter(None, segments))

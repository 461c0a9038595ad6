"""A hash of the syntax that a user's component can reach, in its file and in the local modules that it imports.

A top-level statement is left out only if it does nothing but bind names, and no hashed statement reads those names.
A class that is added to a file therefore does not change the digests of the other classes.
"""

import ast
import hashlib
import json
import symtable
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

from yolojax.config.syntax import get_identifier, list_imports, parse_statements
from yolojax.store.sources import LocalModule, Source

COMPONENT_FILE = ""  # Its module name, which no import can have.

# Code that uses one of these can reach a definition without naming it.
REFLECTION_BUILTINS = frozenset({"eval", "exec", "globals", "locals", "vars", "dir", "__import__"})
REFLECTION_MEMBERS = frozenset(
    {"getmembers", "attrgetter", "methodcaller", "import_module", "modules", "f_globals"}
    | {"__dict__", "__globals__", "__subclasses__", "__getattribute__"}
)
# With one of these in a file, defining a class runs the user's code.
CLASS_HOOKS = frozenset({"__init_subclass__", "__set_name__", "__class_getitem__", "metaclass"})
# Decorators and functions without side effects.
PURE_FUNCTIONS = frozenset(
    {"dataclass", "field", "property", "setter", "cached_property", "staticmethod", "classmethod", "abstractmethod"}
    | {"override", "cache", "lru_cache", "partial", "jit", "vmap", "custom_jvp", "custom_vjp"}
    | {"array", "asarray", "tuple", "frozenset", "range", "float", "int"}
)
PURE_MODULES = frozenset({"math", "jnp"})


@dataclass(frozen=True, eq=False)
class _Statement:
    module: str
    node: ast.stmt
    bound_names: list[str]
    imports: set[str]
    global_reads: set[str]
    member_reads: set[str]  # Attributes, imported names and strings. Each may be a global of another module.


@cache
def compute_code_digest(source: Source, class_name: str) -> str:
    """Returns a hash that changes with any edit to `source` that can change what its class `class_name` computes."""
    modules = [LocalModule(COMPONENT_FILE, "", source.text), *(source.modules or ())]
    statements = [
        _analyze_statement(module.name, module.package, node)
        for module in modules
        for node in parse_statements(module.text)
    ]
    hashed = [
        (statement.module, ast.unparse(statement.node)) for statement in _select_reachable(statements, class_name)
    ]
    return hashlib.sha256(json.dumps([class_name, hashed]).encode()).hexdigest()[:16]


def compute_format_4_digest(text: str) -> str:
    """Returns the hash that summaries hold up to format 4: of the whole file `text`, and of no imported module."""
    return hashlib.sha256(ast.unparse(ast.parse(text)).encode()).hexdigest()[:16]


def _select_reachable(statements: list[_Statement], class_name: str) -> list[_Statement]:
    nodes = [node for statement in statements for node in ast.walk(statement.node)]
    if any(getattr(node, "name", getattr(node, "arg", None)) in CLASS_HOOKS for node in nodes):
        return statements
    defined = {name for statement in statements if not _is_import(statement.node) for name in statement.bound_names}
    required = {statement for statement in statements if _has_side_effect(statement, statements, defined)}
    all_modules = {statement.module for statement in statements}

    modules, reads, members = {COMPONENT_FILE}, {(COMPONENT_FILE, class_name)}, set[str]()
    selected: list[_Statement] = []

    def is_read(statement: _Statement) -> bool:
        return any(
            (statement.module, name) in reads or (statement.module != COMPONENT_FILE and name in members)
            for name in statement.bound_names
        )

    while True:
        previous_counts = len(selected), len(modules)
        loaded = [statement for statement in statements if statement.module in modules]
        selected = [statement for statement in loaded if statement in required or is_read(statement)]
        reads |= {(statement.module, name) for statement in selected for name in statement.global_reads}
        star_importers = {statement.module for statement in selected if statement.bound_names == ["*"]}
        members |= {name for statement in selected for name in statement.member_reads}
        members |= {name for module, name in reads if module in star_importers}
        # A top-level import runs its module even if nothing reads the imported name.
        executed = [*selected, *(statement for statement in loaded if _is_import(statement.node))]
        imports = {name for statement in executed for name in statement.imports}
        modules |= {module for module in all_modules if {module, f"{module.rpartition('.')[0]}.*"} & imports}
        if previous_counts == (len(selected), len(modules)):
            return statements if any(map(_uses_reflection, selected)) else selected


def _analyze_statement(module: str, package: str, node: ast.stmt) -> _Statement:
    members = set[str]()
    for child in ast.walk(node):
        match child:
            case ast.Attribute(attr=name) | ast.alias(name=name) | ast.Constant(value=str(name)):
                members.add(name)
    imports = set(list_imports(node, package))
    return _Statement(module, node, _list_bound_names(node), imports, _find_global_reads(node), members)


def _find_global_reads(node: ast.stmt) -> set[str]:
    def list_names(table: symtable.SymbolTable) -> Iterator[str]:
        is_function = table.get_type() == symtable.SymbolTableType.FUNCTION
        yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() or not is_function)
        for child in table.get_children():
            yield from list_names(child)

    variables = {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}
    try:
        return variables.intersection(list_names(symtable.symtable(ast.unparse(node), "<statement>", "exec")))
    except SyntaxError:  # Importing the module reports it.
        return variables


def _uses_reflection(statement: _Statement) -> bool:
    if statement.global_reads & REFLECTION_BUILTINS or statement.member_reads & REFLECTION_MEMBERS:
        return True
    nodes = list(ast.walk(statement.node))
    with_literal_name = {
        node.func
        for node in nodes
        if isinstance(node, ast.Call) and node.args[1:] and isinstance(node.args[1], ast.Constant)
    }
    return any(get_identifier(node) in ("getattr", "hasattr") and node not in with_literal_name for node in nodes)


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _list_bound_names(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return [alias.asname or alias.name.partition(".")[0]]
    names = (child for child in ast.walk(node) if isinstance(child, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def _has_side_effect(statement: _Statement, statements: list[_Statement], defined: Collection[str]) -> bool:
    """Whether `statement` can matter although nothing reads what it binds. `defined` are the user's own globals."""
    names = statement.bound_names
    match statement.node:
        case ast.Import():  # An import that no statement uses is there for what the module does.
            return not any(user.module == statement.module and names[0] in user.global_reads for user in statements)
        case ast.ImportFrom(module=parent):
            return parent == "__future__" or names == ["*"]
    return any(name.startswith("__") for name in names) or not _is_pure(statement.node, defined)


def _is_pure(node: ast.AST, defined: Collection[str]) -> bool:
    """Whether running `node` only binds names. The body of a function does not run when it is defined."""
    children: list[ast.AST] = list(ast.iter_child_nodes(node))
    match node:
        case ast.FunctionDef(decorator_list=decorators) | ast.ClassDef(decorator_list=decorators):
            children = [node.args, *decorators] if isinstance(node, ast.FunctionDef) else children
            if not all(_is_pure_function(decorator, defined) for decorator in decorators):
                return False
        case ast.Lambda(args=arguments):
            children = [arguments]
        case ast.Call(func=function) if not _is_pure_function(function, defined):
            return False
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) | ast.NamedExpr():
            return False
        case ast.stmt() if not isinstance(node, ast.Assign | ast.AnnAssign | ast.TypeAlias | ast.Pass):
            return False
    return all(_is_pure(child, defined) for child in children)


def _is_pure_function(function: ast.expr, defined: Collection[str]) -> bool:
    match function:
        case ast.Call(func=factory, args=wrapped):  # Such as `dataclass(frozen=True)` or `partial(jax.jit, ...)`.
            return all(_is_pure_function(callee, defined) for callee in (factory, *wrapped[:1]))
        case ast.Attribute(value=ast.Name(id=module)) if module in PURE_MODULES:
            return True
    return (name := get_identifier(function)) in PURE_FUNCTIONS and name not in defined

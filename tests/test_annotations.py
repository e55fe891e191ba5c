"""Python evaluates a function's annotations when it is inspected, or pickled for Ray."""

import ast
from pathlib import Path

import sage


def unquoted_lazy_names(source):
    """The annotations that name something imported only for type checking."""
    nodes = list(ast.walk(ast.parse(source)))
    guarded = (
        it for node in nodes if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test) for it in node.body
    )
    lazy = {alias.asname or alias.name for it in guarded for alias in getattr(it, "names", [])}
    annotations = filter(None, (getattr(node, key, None) for node in nodes for key in ("annotation", "returns")))
    return [it for it in annotations if lazy & {getattr(part, "id", None) for part in ast.walk(it)}]


def test_names_imported_only_for_type_checking_are_quoted():
    assert len(unquoted_lazy_names("if TYPE_CHECKING:\n import a\ndef f(x: list[a.B], y: 'a') -> a: ...")) == 2
    files = Path(sage.__file__).parent.rglob("*.py")
    assert not [f"{path}:{it.lineno}" for path in files for it in unquoted_lazy_names(path.read_text("utf-8"))]

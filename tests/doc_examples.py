"""Runs a documentation page's Python code, and compares each statement's output with the output that the page shows.

The shown output of a top-level statement is its trailing comment plus the comment lines directly below it. The actual
output is what it prints plus, for an expression, the `repr` of a value other than None. Runs of whitespace are equal,
and `…` matches any text. A statement that prints must show its output. Put a prose comment after a blank line, or on a
statement without output.
"""

import ast
import io
import re
import tokenize
from contextlib import redirect_stdout
from itertools import count, takewhile

LITERAL_START = re.compile(r"""[\[{('"\d]|(True|False)$""")


def matches_shown_output(actual, shown):
    pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
    return re.fullmatch(pattern, " ".join(actual.split())) is not None


def execute_statement(statement, namespace):
    """Return what `statement` prints, and the `repr` of its value or an empty string."""
    with redirect_stdout(io.StringIO()) as stdout:
        if isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), "<example>", "eval"), namespace)
        else:
            value = exec(compile(ast.Module([statement], []), "<example>", "exec"), namespace)
    return stdout.getvalue(), "" if value is None else repr(value)


def find_output_mismatches(code, namespace):
    """Run `code` in `namespace`. Return (statement source, shown output, actual output) for each mismatch."""
    tokens = tokenize.generate_tokens(io.StringIO(code).readline)
    comments = {token.start[0]: token for token in tokens if token.type == tokenize.COMMENT}
    comment_lines = {line for line, token in comments.items() if token.line.lstrip().startswith("#")}
    mismatches = []
    for statement in ast.parse(code).body:
        lines = [statement.end_lineno, *takewhile(comment_lines.__contains__, count(statement.end_lineno + 1))]
        shown = "\n".join(comments[line].string[1:] for line in lines if line in comments).strip()
        printed, value = execute_statement(statement, namespace)
        is_compared = printed or (shown and (value or (isinstance(statement, ast.Expr) and LITERAL_START.match(shown))))
        if is_compared and not matches_shown_output(printed + value, shown):
            mismatches.append((ast.get_source_segment(code, statement), shown, printed + value))
    return mismatches

"""Lists and objects printed into a cell as JSON or by Python, pandas or NumPy. No code is run."""

import ast
import re
import warnings
from contextlib import suppress

import orjson

from robustqa.data.formats.base import ParseError, quote_value

_QUOTED_COLLECTION_START = re.compile(r"""\s*(?:\[\s*\{|[\[{]\s*['"]|(?:\[|array\(\[)\s*np\.)""")
_COLLECTION = re.compile(r"""\s*(?:array\(|[\[{(]\s*[-\d'"\[\](){}]).*""", re.DOTALL)
_ELEMENT = re.compile(
    r"""('(?:[^'\\]|\\.)*+'?+|"(?:[^"\\]|\\.)*+"?+|\d++|\})(\s+(?=[-'"\d{]))?""", re.DOTALL
)
_NUMPY_CONSTRUCTOR = re.compile(r"array|np\.(?:array|str_|u?int\d+|float\d+)")


def parse_printed_value(text: str, location: str, role: str) -> object:
    """Return the list, tuple or dict that `text` represents, or else `text` itself."""
    is_quoted_collection = _QUOTED_COLLECTION_START.match(text)
    if not (is_quoted_collection or _COLLECTION.match(text)):
        return text
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
    source = _ELEMENT.sub(lambda match: f"{match[1]}," if match[2] else match[1], text.strip())
    with (
        suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        value = ast.literal_eval(_NumpyUnwrapper().visit(ast.parse(source, mode="eval")))
        if isinstance(value, list | tuple | dict):
            return value
    if not is_quoted_collection:
        return text
    raise ParseError(
        location,
        f"the {role} {quote_value(text)} is an incomplete or invalid printed list or object. "
        "Put one value in the cell, or save the data as JSON Lines or Parquet.",
    )


class _NumpyUnwrapper(ast.NodeTransformer):
    """Replaces `array([1], dtype=int32)` by `[1]`, and `np.int64(1)` by `1`."""

    def visit_Call(self, node: ast.Call) -> object:
        if node.args and _NUMPY_CONSTRUCTOR.fullmatch(ast.unparse(node.func)):
            return self.visit(node.args[0])
        return node

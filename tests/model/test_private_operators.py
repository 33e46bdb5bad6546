"""Private torch operators can change in any release, so only one module uses them."""

import ast
from pathlib import Path

import pytest
import torch

import robustqa
from robustqa.model.packed import kernels

PRIVATE_TENSOR_ATTRIBUTES = {name for name in dir(torch.Tensor) if name[0] == "_" != name[1]}


def find_private_names(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Attribute):
            is_tensor_attribute = (
                node.attr in PRIVATE_TENSOR_ATTRIBUTES and ast.unparse(node.value) != "self"
            )
            names.append(f"torch.Tensor.{node.attr}" if is_tensor_attribute else ast.unparse(node))
    return {name for name in names if is_private_torch_name(name)}


def is_private_torch_name(name):
    root, *parts = name.split(".")
    return root in {"torch", "nn", "functional"} and any(
        part == "ops" or (part.startswith("_") and not part.endswith("__")) for part in parts
    )


@pytest.mark.parametrize(
    "source",
    [
        "torch.ops.aten.gelu_(x)",
        "torch._softmax_backward_data(x)",
        "self.table.grad._indices()",
        "from torch import ops",
        "import torch._dynamo",
    ],
)
def test_private_names_are_detected(source):
    assert find_private_names(source)


def test_only_the_kernels_module_uses_private_operators():
    package = Path(robustqa.__file__).parent
    paths = [*package.rglob("*.py"), *(package.parent / "plugins").rglob("*.py")]
    users = [path for path in paths if find_private_names(path.read_bytes())]
    assert users == [Path(kernels.__file__)]

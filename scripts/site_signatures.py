"""Shows signatures as a user meets them, where their source shows something else."""

import ast
import functools
import re
from pathlib import Path
from typing import Any

from griffe import Extension, Function, Parameter, ParameterKind, Parameters

ROOT = Path(__file__).resolve().parent.parent
CONSTANT = re.compile(r"_?[A-Z][A-Z\d_]+")
MEMBER = re.compile(r"^[A-Z]\w+(?=\.[A-Z\d_]+$)")  # The class of an enumeration's.


class ImageFunctions(Extension):
    """Gives rocAL's image functions the signatures that `image_function` builds."""

    def on_function_instance(self, *, func: Function, **_: Any) -> None:
        decorators = " ".join(str(each.value) for each in func.decorators)
        if "image_function" not in decorators:
            return
        layout = "NCHW" if "NCHW" in decorators else "NHWC"
        shared = {"device": "None", "output_layout": f"Layout.{layout}", "output_dtype": "DataType.UINT8"}
        func.parameters = Parameters(
            Parameter("inputs", kind=ParameterKind.var_positional),
            *(each for each in func.parameters if each.kind is ParameterKind.keyword_only),
            *(Parameter(name, kind=ParameterKind.keyword_only, default=value) for name, value in shared.items()),
        )


class Defaults(Extension):
    """Gives a constant's value in place of its name, and rocAL's constants as `types` has them."""

    def on_function_instance(self, *, func: Function, **_: Any) -> None:
        for parameter in func.parameters:
            text = given = str(parameter.default)
            if CONSTANT.fullmatch(text):
                text = value_of(func.module.path, text)
            if func.path.startswith("torch_rocal.compat."):
                text = MEMBER.sub("types", text)
            if text != given:
                parameter.default = text


@functools.cache
def value_of(module: str, name: str) -> str:
    """As its source has it, since the site is built without importing the package. The name, if that does not tell."""
    file = ROOT / f"{module.replace('.', '/')}.py"
    for node in ast.parse(file.read_text()).body if file.is_file() else ():
        if isinstance(node, ast.ImportFrom) and node.module and name in (each.name for each in node.names):
            return value_of(node.module, name)
        if isinstance(node, ast.Assign):
            names, values = node.targets[0], node.value
            found = {ast.unparse(names): values}
            if isinstance(names, ast.Tuple) and isinstance(values, ast.Tuple):
                found = dict(zip(map(ast.unparse, names.elts), values.elts, strict=False))
            if name in found:
                return ast.unparse(found[name])
    return name

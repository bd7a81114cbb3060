"""Gives rocAL's image functions the signatures that `image_function` builds, which their source does not show."""

from typing import Any

from griffe import Extension, Function, Parameter, ParameterKind, Parameters


class ImageFunctions(Extension):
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

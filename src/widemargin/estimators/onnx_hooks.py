"""The methods by which skl2onnx converts an estimator that it does not know."""

from collections.abc import Callable


class OnnxHooks:
    """Mixin that lets skl2onnx convert a pipeline with this estimator, with no registration."""

    def onnx_parser(self) -> None:
        """Make this class known to skl2onnx, which then declares the usual outputs."""
        from widemargin.io.onnx.skl2onnx_steps import register

        register(type(self))

    def onnx_converter(self) -> Callable[..., None]:
        """Return the function that adds this estimator to skl2onnx's graph."""
        from widemargin.io.onnx.skl2onnx_steps import convert

        return convert

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """Return the function that tells skl2onnx the types of this estimator's outputs."""
        from widemargin.io.onnx.skl2onnx_steps import set_shapes

        return set_shapes

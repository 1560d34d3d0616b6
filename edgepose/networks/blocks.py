"""Blocks that several backbones share. Layer names are checkpoint keys and must not change."""

from typing import Any, Literal

from keras import initializers, layers

Tensor = Any
Activation = Literal["relu6", "relu", "prelu", "sigmoid"] | None


def conv_block(
    x: Tensor,
    name: str,
    width: int | None,
    kernel: int = 1,
    stride: int = 1,
    activation: Activation = "relu6",
    padding: str = "same",
    use_bias: bool = False,
) -> Tensor:
    """Applies a convolution, a batch norm and an activation.

    Args:
        x: The input map.
        name: The convolution's name, and the prefix of the other layers' names.
        width: The output channel count, or None for a depthwise convolution.
        kernel: The kernel size.
        stride: The stride.
        activation: The activation, or None.
        padding: The convolution's padding.
        use_bias: Whether the convolution has a bias, which the batch norm makes redundant.

    Returns:
        The output map.
    """
    options = {"strides": stride, "padding": padding, "use_bias": use_bias, "name": name}
    x = (layers.Conv2D(width, kernel, **options) if width else layers.DepthwiseConv2D(kernel, **options))(x)
    return apply_batch_norm(x, name, activation)


def apply_batch_norm(x: Tensor, name: str, activation: Activation) -> Tensor:
    """Applies a batch norm named "`name`_bn", and then `activation` unless it is None."""
    x = layers.BatchNormalization(momentum=0.97, epsilon=1e-5, name=f"{name}_bn")(x)
    if activation == "prelu":
        return layers.PReLU(initializers.Constant(0.25), shared_axes=[1, 2], name=f"{name}_act")(x)
    if activation == "sigmoid":
        return layers.Activation("sigmoid", name=f"{name}_act")(x)
    return layers.ReLU(6.0 if activation == "relu6" else None, name=f"{name}_act")(x) if activation else x


def inverted_residual(
    x: Tensor,
    name: str,
    width: int,
    expansion: int,
    kernel: int = 3,
    stride: int = 1,
    pre_kernel: int = 0,
    activation: Activation = "relu6",
) -> Tensor:
    """Applies an inverted residual block, with optional depthwise convolutions before and after the expansion.

    Args:
        x: The input map.
        name: The prefix of the layer names.
        width: The output channel count.
        expansion: The ratio of hidden channels to input channels.
        kernel: The size of the depthwise kernel after the expansion, or 0 to omit it.
        stride: The stride of that convolution.
        pre_kernel: The size of the depthwise kernel before the expansion, or 0 to omit it.
        activation: The activation of the hidden layers.

    Returns:
        The output map, with the input added if their shapes match.
    """
    y = conv_block(x, f"{name}_pre", None, pre_kernel, activation=None) if pre_kernel else x
    if expansion > 1:
        y = conv_block(y, f"{name}_expand", x.shape[-1] * expansion, activation=activation)
    if kernel:
        y = conv_block(y, f"{name}_depthwise", None, kernel, stride, activation)
    y = conv_block(y, f"{name}_project", width, activation=None)
    return layers.Add(name=f"{name}_add")([x, y]) if stride == 1 and x.shape[-1] == width else y


def upsample(x: Tensor, name: str, factor: int = 2) -> Tensor:
    """Upsamples a map bilinearly, because XNNPACK has no nearest-neighbor resize."""
    return layers.UpSampling2D(factor, interpolation="bilinear", name=f"{name}_up")(x)

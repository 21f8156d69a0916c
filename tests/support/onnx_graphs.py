"""Small ONNX graphs, written node by node, for the tests of the fp16 and int8 exports."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    """Each method adds nodes with random weights, and returns the name of their result. The input is `x`."""

    def __init__(self, seed=0):
        self.random, self.nodes, self.constants = np.random.default_rng(seed), [], []

    def node(self, operator, *inputs, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape):
        return self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def convolution(self, value, inputs, outputs, side=3, groups=1, rows=1.0, columns=1.0):
        """`rows` multiplies each output channel, and `columns` the weights of each input channel."""
        weights = self.weights(outputs, inputs // groups, side, side)
        weights = weights * np.reshape(rows, (-1, 1, 1, 1)) * np.reshape(columns, (1, -1, 1, 1))
        bias = 0.1 * self.random.normal(size=outputs) * rows
        return self.node("Conv", value, weights, bias, pads=[side // 2] * 4, group=groups)

    def head(self, value, inputs, outputs=40):
        pooled = self.node("ReduceMean", value, np.array([2, 3]), keepdims=0)
        return self.node("Gemm", pooled, self.weights(outputs, inputs), self.random.normal(size=outputs) / 9, transB=1)

    def save(self, file, *outputs, shape=("batch", 3, 8, 8)):
        described = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        photo = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "test", [photo], described, self.constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
        onnx.save(onnx.shape_inference.infer_shapes(model), file)
        return file


def photos(count, seed=0):
    """Return noise with a colour of its own for each photo, so that the photos get different answers."""
    random = np.random.default_rng(seed)
    return (random.normal(size=(count, 3, 8, 8)) + 2 * random.normal(size=(count, 3, 1, 1))).astype(np.float32)


def run(file, pixels):
    """Return all outputs of ONNX Runtime with its default settings."""
    import onnxruntime

    return onnxruntime.InferenceSession(file).run(None, {"x": pixels})


def residual(file, unevenness=1.0):
    """Write a small ResNet whose channels differ in size by up to a factor. Its features are a second output."""
    net, sizes = Builder(), np.geomspace(1, unevenness, 64)
    stream = net.node("Relu", net.convolution("x", 3, 64, rows=sizes))
    stream = net.node("MaxPool", stream, kernel_shape=[2, 2])
    for _ in range(2):
        inner = net.node("Relu", net.convolution(stream, 64, 64, rows=sizes[::-1], columns=1 / sizes))
        inner = net.convolution(inner, 64, 64, rows=sizes, columns=1 / sizes[::-1])
        stream = net.node("Relu", net.node("Add", stream, inner))
    features = net.node("Relu", net.convolution(stream, 64, 64, columns=1 / sizes))
    return net.save(file, net.head(features, 64), features)


def transformer(file):
    """Write a patch embedding and one MLP block, with a layer norm that makes one channel far larger than the rest."""
    net, sizes = Builder(), np.r_[100.0, np.ones(127)]
    tokens = net.node("Transpose", net.convolution("x", 3, 128), perm=[0, 2, 3, 1])
    inner = net.node("LayerNormalization", tokens, sizes, np.zeros(128))
    inner = net.node("Add", net.node("MatMul", inner, (net.weights(256, 128) / sizes).T), net.weights(256))
    inner = net.node("MatMul", net.node("Gelu", inner), net.weights(128, 256).T)
    return net.save(file, net.head(net.node("Transpose", net.node("Add", tokens, inner), perm=[0, 3, 1, 2]), 128))

"""Writes GPT-2's first LAYERS layers and its head to FOLDER/model.onnx, with the real weights.

The embedding is left to FOLDER/input.npy, so that every inference reads every weight of the model.
"""

import sys
from pathlib import Path
from typing import Any

import numpy
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "openai-community/gpt2"
TOKENS = 8
WIDTH = 768
HEADS = 12


class Graph:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Any) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(numpy.asarray(value), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def layer(self, operator: str, name: str, value: str) -> str:
        weight, bias = (self.constant(self.weights[f"{name}.{end}"]) for end in ("weight", "bias"))
        return self.apply(operator, value, weight, bias)

    def attention(self, name: str, value: str) -> str:
        mixed = self.layer("Gemm", f"{name}.c_attn", value)
        mixed = self.apply("Reshape", mixed, self.constant([TOKENS, 3, HEADS, WIDTH // HEADS]))
        mixed = self.apply("Transpose", mixed, perm=[1, 2, 0, 3])
        queries, keys, values = (self.apply("Gather", mixed, self.constant(n)) for n in range(3))
        scores = self.apply("MatMul", queries, self.apply("Transpose", keys, perm=[0, 2, 1]))
        scores = self.apply("Mul", scores, self.constant(numpy.float32((WIDTH // HEADS) ** -0.5)))
        future = numpy.triu(numpy.full((TOKENS, TOKENS), -1e9, numpy.float32), 1)
        shares = self.apply("Softmax", self.apply("Add", scores, self.constant(future)))
        heads = self.apply("Transpose", self.apply("MatMul", shares, values), perm=[1, 0, 2])
        joined = self.apply("Reshape", heads, self.constant([TOKENS, WIDTH]))
        return self.layer("Gemm", f"{name}.c_proj", joined)

    def block(self, name: str, value: str) -> str:
        normal = self.layer("LayerNormalization", f"{name}.ln_1", value)
        value = self.apply("Add", value, self.attention(f"{name}.attn", normal))
        normal = self.layer("LayerNormalization", f"{name}.ln_2", value)
        wide = self.layer("Gemm", f"{name}.mlp.c_fc", normal)
        wide = self.apply("Gelu", wide, approximate="tanh")
        return self.apply("Add", value, self.layer("Gemm", f"{name}.mlp.c_proj", wide))


def main(folder: Path, layers: int) -> None:
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    graph = Graph(weights)
    value = "input"
    for index in range(layers):
        value = graph.block(f"h.{index}", value)
    value = graph.layer("LayerNormalization", "ln_f", value)
    logits = graph.apply("MatMul", value, graph.constant(weights["wte.weight"].T))

    describe, real = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    ends = [describe("input", real, [TOKENS, WIDTH])], [describe(logits, real, None)]
    whole = onnx.helper.make_graph(graph.nodes, "gpt2", *ends, graph.constants)
    operators = [onnx.helper.make_opsetid("", 20)]
    folder.mkdir()
    model = onnx.helper.make_model(whole, opset_imports=operators, ir_version=9)
    onnx.save(model, folder / "model.onnx")
    tokens = numpy.random.default_rng(1).integers(len(weights["wte.weight"]), size=TOKENS)
    numpy.save(folder / "input.npy", weights["wte.weight"][tokens] + weights["wpe.weight"][:TOKENS])


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

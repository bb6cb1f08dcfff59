"""graphlab against ONNX Runtime at its best settings and OpenVINO, on MobileNetV2 and MiniLM.

All sides run the same weights, and must give the same results. Needs `graphlab[benchmarks]`.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
import onnxruntime
import openvino
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from peak import peak_flops

import graphlab
from graphlab.graph import flops, ops
from graphlab.measure.tables import Table
from graphlab.measure.timing import clock, interleave, median, ratio
from graphlab.zoo import pretrained, vision
from graphlab.zoo.layers import Layer, Weights, initialise
from graphlab.zoo.program import Random

TOLERANCE = 2e-2
Session = Callable[[], Any]


def mobilenet_as_onnx(weights: Weights) -> bytes:
    """The zoo's MobileNetV2 as PyTorch would export it: channels first, nothing fused."""
    nodes = []

    def op(kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"value{len(nodes)}"
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def unit(name: str, x: str, stride: int = 1) -> str:
        channels, _, size, _ = weights[f"{name}.conv.weight"].shape
        shape = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        groups = channels if name.endswith("depthwise") else 1
        x = op("Conv", x, f"{name}.conv.weight", group=groups, **shape)
        statistics = ("weight", "bias", "running_mean", "running_var")
        x = op("BatchNormalization", x, *(f"{name}.bn.{part}" for part in statistics))
        return x if name.endswith("project") else op("Clip", x, "zero", "six")

    x = unit("stem", "images", stride=2)
    for stage, (expansion, _, blocks, stride) in enumerate(vision.MOBILENET_STAGES):
        for index in range(blocks):
            block = f"block{stage}_{index}"
            y = unit(f"{block}.expand", x) if expansion > 1 else x
            y = unit(f"{block}.project", unit(f"{block}.depthwise", y, 1 if index else stride))
            x = op("Add", x, y) if index else y
    x = op("Flatten", op("GlobalAveragePool", unit("head", x)))
    logits = op("Gemm", x, "classifier.weight", "classifier.bias", transB=1)

    constants = {**weights, "zero": np.float32(0), "six": np.float32(6)}
    graph = helper.make_graph(
        nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, 224, 224))],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, 1000))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def sessions(model: bytes | str, feed: Mapping[str, Any]) -> Iterator[Session]:
    """Every graph optimisation on, with each choice of threads and of how they wait."""
    for threads, spin in itertools.product({1, os.cpu_count() or 1}, ("1", "0")):
        if threads == 1 and spin == "0":
            continue
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", spin)
        # Threads that spin on after a call would take cores from the other side's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        yield lambda session=session: session.run(None, feed)[0]  # type: ignore[misc]


def in_openvino(model: bytes | str, feed: Mapping[str, Any], exact: bool) -> Session:
    """Compiled for these shapes and for latency. Unless exact, it may use bfloat16."""
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feed.items()})
    hints = {"PERFORMANCE_HINT": "LATENCY"} | ({"INFERENCE_PRECISION_HINT": "f32"} if exact else {})
    request = core.compile_model(network, "CPU", hints).create_infer_request()
    return lambda: request.infer(dict(feed), share_inputs=True, share_outputs=True)[0]


def race(
    name: str,
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    model: bytes | str,
    feed: Mapping[str, Any],
    finish: Callable[[Any], Any] = lambda output: output,
) -> list[str]:
    """Find ONNX Runtime's best setting, then time all the sides in turns."""
    settings = list(sessions(model, feed))
    trials = [median(times).value for times in interleave(list(map(clock, settings)), turns=6)]
    peers = [settings[trials.index(min(trials))], in_openvino(model, feed, exact=True)]
    fast = graphlab.optimize(fn)
    for peer in peers:
        expected = finish(peer())
        np.testing.assert_allclose(fast(*args), expected, rtol=0, atol=1e-4 * abs(expected).max())
    narrow = graphlab.optimize(fn, pipeline=graphlab.quantize(fn, *args, tolerance=TOLERANCE))
    clocks = [
        *map(clock, [*peers, in_openvino(model, feed, exact=False)]),
        *(clock(ours, *args) for ours in (fast, narrow)),
    ]
    onnx, vino, narrow_vino, *ours = interleave(clocks, turns=15, turn_seconds=0.1)
    products = (n for n in graphlab.graph_of(fn, *args).walk() if n.op in ops.PRODUCTS)
    at_peak = sum(map(flops, products)) / peak_flops()
    cells = [name]
    for side, rival in zip(ours, (vino, narrow_vino), strict=True):
        seconds = median(side).value
        cells += [f"{seconds * 1e3:.2f}", f"{at_peak / seconds:.0%}"]
        cells += [f"{ratio(peer, side):.2f}" for peer in (onnx, rival)]
    return cells


def mobilenet() -> list[str]:
    random = Random(0)
    image = random.normal(1, 224, 224, 3)
    weights = initialise(vision.mobilenet, random, image)
    feed = {"images": np.ascontiguousarray(np.asarray(image).transpose(0, 3, 1, 2))}
    model = mobilenet_as_onnx(weights)
    return race(
        "MobileNetV2 1x224x224",
        lambda x: vision.mobilenet(Layer(weights), x),
        (image,),
        model,
        feed,
    )


def minilm(batch: int, tokens: int) -> list[str]:
    sentences = ["A compiler turns one program into another. " * (12 - 2 * i) for i in range(batch)]
    ids, mask = pretrained.tokenize(sentences, tokens=tokens)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    feed = {name: np.asarray(value, np.int64) for name, value in inputs.items()}
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    def pool(states: Any) -> Any:  # The peer's model stops before pooling, and is not timed on it.
        total = (states * feed["attention_mask"][..., None]).sum(1)
        return total / np.linalg.norm(total, axis=-1, keepdims=True)

    return race(f"MiniLM {batch}x{tokens}", pretrained.minilm(), (ids, mask), model, feed, pool)


def main() -> None:
    print(*(f"{module.__name__} {module.__version__};" for module in (jax, onnxruntime, openvino)))
    print(f"The peak in float32 is {peak_flops() / 1e9:.0f} GFLOP/s.")
    columns = "ms", "of the peak", "against ONNX Runtime", "against OpenVINO"
    header = ["model", *(f"{kind}: {c}" for kind in ("O3", "quantized") for c in columns)]
    print(Table(header, [mobilenet(), minilm(1, 128), minilm(4, 128)]))


if __name__ == "__main__":
    main()

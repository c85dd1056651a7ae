"""The ways to run a workload's step: eager, Braze's, and those of its peers at their best settings."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from workloads import Workload

import braze

Step = Callable[..., Tensor]
MODES = ("default", "reduce-overhead", "max-autotune")
BRAZE_WAYS = (*MODES, "model", "backend")
PEERS = ("inductor", "onnxruntime", "openvino")


def can_run(way: str, workload: Workload) -> bool:
    return workload.optimizer is None or way not in ("onnxruntime", "openvino")


def whole_step(
    workload: Workload, model: nn.Module, forward: Step, dtype: torch.dtype, **options: bool
) -> Step:
    optimizer = workload.optimizer(model.parameters(), **options) if workload.optimizer else None

    def step(x: Tensor, *target: Tensor) -> Tensor:
        with torch.autocast("cpu", dtype) if dtype != torch.float32 else contextlib.nullcontext():
            output = forward(x)
            if optimizer is None:
                return output
            loss = workload.loss(output, *target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return output.detach()

    return step


def _exported(model: nn.Module, workload: Workload) -> bytes:
    file: Any = io.BytesIO()
    torch.onnx.export(model, workload.batch(), file, input_names=["input"], dynamo=False)
    return bytes(file.getvalue())


def _onnxruntime(network: bytes) -> Step:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(network, settings)
    return lambda x: torch.as_tensor(session.run(None, {"input": x.numpy()})[0])


def _openvino(network: bytes) -> Step:
    import openvino

    core = openvino.Core()
    hints = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = core.compile_model(core.read_model(network), "CPU", hints).create_infer_request()
    return lambda x: torch.as_tensor(request.infer([x.numpy()], share_inputs=True)[0])


def make_step(way: str, workload: Workload, model: nn.Module, dtype: torch.dtype) -> tuple[Step, Step | None]:
    """Return the step, and what braze.stats knows of it."""
    mode: Any = way
    if way in MODES:
        compiled = braze.compile(whole_step(workload, model, model, dtype), mode=mode, fullgraph=True)
        return compiled, compiled
    if way == "model":
        alone = braze.compile(model)
        return whole_step(workload, model, alone, dtype), alone
    if way == "backend":
        return whole_step(workload, model, torch.compile(model, backend="braze"), dtype), None
    if way == "inductor":
        step = whole_step(workload, model, torch.compile(model), dtype, fused=True)
        # The first call compiles.
        with inductor_config.patch(freezing=workload.optimizer is None):
            step(*workload.batch())
        return step, None
    if way in PEERS:
        return (_onnxruntime if way == "onnxruntime" else _openvino)(_exported(model, workload)), None
    return whole_step(workload, model, model, dtype), None

"""A stand-in for CUDA graphs, so that recording and replaying can be tested without a GPU."""

from contextlib import contextmanager
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from archloom.backends.backend import Backend
from archloom.backends.cuda.backend import CudaBackend

needs_a_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def gpu(test):
    return needs_a_gpu[0](needs_a_gpu[1](test))


class Operations(list):
    """As in a CUDA graph, each reads and writes the memory that it was recorded with."""

    @torch.no_grad()
    def replay(self):
        for operator, arguments, named, outputs in self:
            for output, fresh in zip(tree_leaves(outputs), tree_leaves(operator(*arguments, **named)), strict=False):
                if output is not None and output.shape == fresh.shape:
                    output.data.copy_(fresh)


class OperationRecorder(TorchDispatchMode):
    """As in a capture, nothing is changed in place and nothing can be read."""

    operations = None

    def begin(self):
        self.operations = Operations()

    def end(self):
        operations, self.operations = self.operations, None
        return operations or None

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named = named or {}
        if self.operations is None or operator.is_view or operator.namespace != "aten":
            return operator(*arguments, **named)
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("the host cannot read a value during a capture")
        pinned = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, named))
        if operator._schema.is_mutable:
            self.operations.append((operator, *pinned, []))
            return arguments[0] if operator._schema.returns else None
        # Batch norms update their statistics without declaring it.
        harmless = tree_map_only(torch.Tensor, torch.clone, arguments) if "batch_norm" in str(operator) else arguments
        outputs = operator(*harmless, **named)
        self.operations.append((operator, *pinned, tree_map_only(torch.Tensor, torch.Tensor.detach, outputs)))
        return outputs

    @contextmanager
    def recording(self, tape, network):
        with self, tape.recording(network):
            yield

    def side_by_side(self, functions):
        return [function() for function in functions]


@dataclass(frozen=True)
class ReplayingOnCpu(Backend):
    def recorder(self):
        return OperationRecorder()


REPLAYING = [
    pytest.param(ReplayingOnCpu(torch.device("cpu")), id="simulated"),
    pytest.param(CudaBackend(torch.device("cuda")), id="cuda", marks=needs_a_gpu),
]

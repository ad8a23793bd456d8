"""Choosing a backend, and what its patches may and may not do to a network."""

import copy
import pickle

import pytest
import timm
import torch

from archloom import ArchloomError
from archloom.backends.backend import Backend
from archloom.backends.choosing import choose_backend, choose_device, moved
from archloom.backends.cpu.backend import CPU
from archloom.backends.cuda import CudaBackend
from archloom.networks.cells.published import published_network
from archloom.training.auxiliary import WithAuxiliaryHead
from archloom.training.distillation import Student, TeacherTargets
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory
from archloom.training.throughput import Throughput

META = torch.device("meta")


def operators_run(network):
    with torch.profiler.profile() as profile:
        network(torch.rand(2, 3, 32, 32)).sum().backward()
    return {event.name.partition("::")[0] for event in profile.events()}


@pytest.fixture
def network():
    return timm.create_model("test_efficientnet", num_classes=3).train()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_made_while_the_kernels_are_in_use_is_a_plain_network(network, duplicate):
    attributes = [set(vars(layer)) for layer in network.modules()]
    with CPU.running(network):
        assert "archloom" in operators_run(network)
        twin = duplicate(network)
    assert "archloom" not in operators_run(twin)
    for each in (network, twin):
        assert [set(vars(layer)) for layer in each.modules()] == attributes


def test_the_kernels_can_be_switched_off(network, monkeypatch):
    monkeypatch.setenv("ARCHLOOM_KERNELS", "off")
    with CPU.running(network):
        assert "archloom" not in operators_run(network)
    monkeypatch.setenv("ARCHLOOM_KERNELS", "0")
    with pytest.raises(ArchloomError, match="on or off"), CPU.running(network):
        pass


def test_a_gpu_runs_pytorch_s_own_layers(network):
    with CudaBackend(META).running(network):
        assert not any("forward" in vars(layer) for layer in network.modules())


def test_an_auxiliary_head_is_built_where_its_network_is():
    network = Backend(META).place(published_network("gdas-v1", 3, 32, 32, width=4, depth=1).build())
    both = WithAuxiliaryHead(network, 32, 3)
    assert {each.device for each in both.parameters()} == {META}
    assert Student.of(both, 32, TeacherTargets.of("", torch.arange(4).numpy(), torch.randn(4, 5), 4))


def test_a_gpu_that_pytorch_has_no_kernels_for_is_passed_over(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nSearch for...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)
    assert choose_backend("auto") == CPU
    with pytest.raises(ArchloomError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


def test_a_job_that_moves_from_a_gpu_to_a_cpu_turns_to_float32():
    assert moved(CudaBackend(torch.device("cuda"), torch.bfloat16), CPU.device) == CPU
    assert moved(choose_backend("cpu", "bfloat16"), CPU.device).precision == torch.bfloat16


@pytest.mark.parametrize(
    "text",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 1073741824 bytes.",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 1073741824 bytes.",
    ],
)
def test_lack_of_memory_is_recognised_in_each_library_s_words(text):
    with pytest.raises(MemoryExhaustedError), reporting_exhausted_memory():
        raise RuntimeError(text)


def test_a_step_s_time_has_a_fixed_part():
    """The timings are of 2 ms, and 1 ms more for each million of work."""
    found = Throughput.through([1e6, 8e6], [3e-3, 10e-3])
    assert found.training_seconds(20e6, images=100) == pytest.approx(2.2)
    assert found.affordable_cost(2.2, images=100) == pytest.approx(20e6)
    noisy = Throughput.through([1e6, 8e6], [3e-3, 2.9e-3])
    assert 0 < noisy.affordable_cost(0.1, images=100) < noisy.affordable_cost(1, images=100) < 1e9

"""The nodes here are made up."""

import pytest
from msgspec.structs import replace

from torchbisect.execution.cluster.choice import choose_nodes, of_one_backend
from torchbisect.execution.cluster.node import Node
from torchbisect.model.errors import InputError
from torchbisect.model.hardware import Gpu, Hardware


def node(name, kind=None, accelerator="", gpus=1, driver="550.54"):
    gpu = Gpu(kind, "8.0", driver) if kind else None
    return Node(name, name, Hardware("cpu", gpu), cpus=8, gpus=gpus, accelerator=accelerator)


NODES = [
    node("cpu"),
    node("forty", "NVIDIA A100-SXM4-40GB", "A100"),
    node("eighty", "NVIDIA A100-SXM4-80GB", "A100"),
    node("new", "Tesla T4", "T4", gpus=2, driver="1000.1"),
    node("old", "Tesla T4", "T4", driver="535.1"),
]


@pytest.mark.parametrize(
    ("device", "gpu", "expected"),
    [
        ("auto", None, "old new"),
        ("cuda", None, "old new"),
        ("auto", "all", "forty eighty old new"),
        ("auto", "t4, nvidia a100-sxm4-80gb,Tesla T4", "old new eighty"),
        ("auto", "A100", "forty eighty"),
    ],
)
def test_one_kind_is_used_unless_more_are_named_and_its_oldest_driver_comes_first(device, gpu, expected):
    assert [one.name for one in choose_nodes(NODES, device, gpu)] == expected.split()


def test_on_the_cpu_every_node_is_used_and_none_has_a_gpu():
    assert [(one.kind, one.room) for one in choose_nodes(NODES, "cpu", None)] == [(None, 8)] * len(NODES)


@pytest.mark.parametrize(
    ("nodes", "device", "gpu", "sentence"),
    [
        (NODES, "auto", "T4,H100", r"No node has a GPU called 'H100'\. The cluster has: .*Tesla T4 \(T4\)"),
        ([node("untyped", "Tesla T4")], "auto", "", "No node has a GPU called ''"),
        (NODES, "cpu", "all", "cannot go with"),
        (NODES, "cuda:0", None, "takes auto, cpu or cuda"),
        (NODES[:1], "cuda", None, "no node has one"),
        (NODES[:1], "auto", "all", "no node has one"),
    ],
)
def test_what_the_cluster_lacks_is_refused(nodes, device, gpu, sentence):
    with pytest.raises(InputError, match=sentence):
        choose_nodes(nodes, device, gpu)


SANDBOXES = ["docker", "bubblewrap", "apptainer"]


def test_only_the_nodes_with_the_best_backend_are_kept():
    with_docker = replace(node("one"), backend="docker")
    without = replace(node("other"), backend="bubblewrap")
    assert of_one_backend([without, with_docker], SANDBOXES) == [with_docker]
    assert of_one_backend([without], SANDBOXES) == [without]


def test_a_kind_of_gpu_is_not_left_out_for_lack_of_docker():
    nodes = [replace(node("one", "V100"), backend="docker"), replace(node("other", "Tesla T4"), backend="apptainer")]
    with pytest.raises(InputError, match=r"none with Tesla T4 does\. Pass --backend apptainer"):
        of_one_backend(nodes, SANDBOXES)

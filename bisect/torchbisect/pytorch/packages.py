"""Classifies packages by their relation to torch: part of it, one of NVIDIA's libraries, the CUDA runtime, or cuDNN.

An axis is one thing that a search can vary: torch, Python, CUDA or cuDNN. It decides the versions of its packages. A
follower is a package, such as torchvision, that is built against one release of torch.
"""

import re
from collections.abc import Container, Iterable

from msgspec.structs import replace
from packaging.version import Version

from torchbisect.model.lock import Kind, Package
from torchbisect.model.versions import numbers, within
from torchbisect.pytorch.builds import first_too_new, torch_for
from torchbisect.pytorch.sources import SOURCES

TORCH_NAMES = ("torch", "pytorch")
"""The names of torch on PyPI and in conda."""
COMES_WITH_TORCH = re.compile(
    r"(pytorch-)?triton|cuda-(toolkit|bindings|pathfinder)"
    r"|nvidia-(cublas|cuda-[a-z]+|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)
"""What a freeze file lists only because its torch brought it."""
FOLLOWERS = ("torchvision", "torchaudio")
"""The packages that are built against one release of torch, so that their version must change with torch's."""
BLAS_LIBRARIES = ("mkl", "libopenblas", "openblas")
"""conda's packages that do the linear algebra of torch and numpy on the CPU, and so decide their results."""
NVIDIA_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN"}
"""The axes of NVIDIA's libraries, each with the name that a message uses for it."""
CONDA_NAMES = {"cuda": ("cuda-cudart", "cudatoolkit"), "cudnn": ("cudnn", "libcudnn")}
"""The conda packages that can stand for an axis. cudnn has been a wrapper of libcudnn since 9.10."""
WHEEL_MAJORS = (11, 12, 13)
"""The CUDA majors to look through where torch's own is not known."""

_FIRST_CUDA_WITHOUT_SUFFIX = 13
_NVIDIA_LIBRARIES = (
    "cublas|cudnn|cudss|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink|nvjpeg|nvshmem|nvtx|nvvm"
)
_NVIDIA_PACKAGES = {
    Kind.WHEEL: re.compile(rf"nvidia-(cuda-[a-z]+|{_NVIDIA_LIBRARIES})(-cu\d+)?|cuda-toolkit"),
    Kind.CONDA: re.compile(
        rf"(lib)?({_NVIDIA_LIBRARIES})\d*(-dev)?|cudatoolkit|cuda-(?!python|bindings|pathfinder|core).+"
    ),
}
_AXES = {
    Kind.WHEEL: {
        "torch": re.compile("|".join(("torch", *FOLLOWERS))),
        "cuda": re.compile(r"nvidia-cuda-runtime(-cu\d+)?"),
        "cudnn": re.compile(r"nvidia-cudnn-cu\d+"),
    },
    Kind.CONDA: {
        "torch": re.compile("|".join(("pytorch(-cpu|-gpu)?", "libtorch", *FOLLOWERS))),
        "cuda": re.compile(r"cuda-cudart(_linux-\w+)?|cudatoolkit"),
        "cudnn": re.compile(r"cudnn|libcudnn(-dev)?"),
        "python": re.compile(r"python|python_abi|libpython|cpython|python-gil"),
    },
}
"""For wheels and for conda, the pattern of the names of each axis's packages."""


def is_nvidia(name: str, kind: Kind = Kind.WHEEL) -> bool:
    """Tell whether a package is one of NVIDIA's libraries, such as `nvidia-cublas-cu12` or conda's `libcublas`."""
    return bool(_NVIDIA_PACKAGES[kind].fullmatch(name))


def axis_of(name: str, kind: Kind = Kind.WHEEL) -> str:
    """Return the axis that decides a package's version: `torch`, `cuda`, `cudnn`, `python`, or "" for none."""
    for axis, pattern in _AXES[kind].items():
        if pattern.fullmatch(name):
            return axis
    return ""


def labelled(package: Package) -> Package:
    """Return a copy of the package with its `axis` and `nvidia` filled in."""
    return replace(package, axis=axis_of(package.name, package.kind), nvidia=is_nvidia(package.name, package.kind))


def on_axis(packages: Iterable[Package], axis: str) -> Package | None:
    """Return the first package that belongs to an axis, if any does."""
    for package in packages:
        if package.axis == axis:
            return package
    return None


def wheel_name(axis: str, cuda_major: int) -> str:
    """Name the project on PyPI that holds cuDNN or the CUDA runtime. The runtime's lost its suffix with CUDA 13."""
    if axis == "cudnn":
        return f"nvidia-cudnn-cu{cuda_major}"
    if cuda_major < _FIRST_CUDA_WITHOUT_SUFFIX:
        return f"nvidia-cuda-runtime-cu{cuda_major}"
    return "nvidia-cuda-runtime"


def has_runtime_wheel(torch: str) -> bool:
    """Tell whether this release gets the CUDA runtime as a wheel of its own, and not inside torch's."""
    return numbers(torch) >= numbers(SOURCES.runtime_wheel_since)


def follower_floors(torch: str, pinned: Container[str]) -> tuple[str, ...]:
    """Return constraints that keep a resolver from a follower so old that it accepts any torch.

    Here and below, `pinned` names the packages whose version is fixed already, which get no constraint.
    """
    floor = SOURCES.torchvision_floor
    if Version(torch).is_prerelease:
        # Naming a pre-release lets uv take one.
        return tuple(f"{name}>={floor.torchvision}.dev0" for name in FOLLOWERS if name not in pinned)
    applies = Version(torch) >= Version(floor.torch) and "torchvision" not in pinned
    if not applies:
        return ()
    return (f"torchvision>={floor.torchvision}",)


def follower_ceilings(torch: str, pinned: Container[str] = ()) -> tuple[str, ...]:
    """Return constraints against a follower that is built for a later torch. torchaudio 2.11 declares no torch."""
    if not numbers(torch):
        return ()
    constraints = []
    for name in FOLLOWERS:
        limit = first_too_new(name, torch)
        if limit and name not in pinned:
            constraints.append(f"{name}<{limit}")
    return tuple(constraints)


def takes_numpy2(torch: str) -> bool:
    """Tell whether this release works with numpy 2. Earlier ones install beside it, and fail only on conversion."""
    span = torch_for("numpy", "2.0")
    return within(torch, span or "..")  # `..` is the range of all releases.


def cuda_of_build(label: str) -> str | None:
    """Read the CUDA minor from a build's label.

    It is `11.8` for a wheel's `2.1.0+cu118`, conda-forge's `cuda118_py310` and the pytorch channel's `py3.10_cuda11.8`.
    None if the label names no CUDA.
    """
    match = re.search(r"cuda(\d+)\.(\d+)", label) or re.search(r"(?:\+cu|cuda)(\d{1,2})(\d)(?!\d)", label)
    if not match:
        return None
    return f"{match[1]}.{match[2]}"

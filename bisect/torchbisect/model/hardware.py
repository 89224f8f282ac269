"""The machine under a trial."""

from msgspec import Struct


class Gpu(Struct, frozen=True, omit_defaults=True):
    """One NVIDIA card, and the version of its driver."""

    name: str
    capability: str
    """Its compute capability, such as `8.6`."""
    driver: str
    index: int = 0
    uuid: str = ""
    """Only for choosing the device: the log leaves it and the index out."""


class Hardware(Struct, frozen=True, omit_defaults=True):
    """The processor and the GPU that a trial ran on. Observations are reused only on equal hardware."""

    cpu: str = ""
    gpu: Gpu | None = None
    """None for a trial that was given no GPU."""

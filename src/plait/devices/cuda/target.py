"""The GPU that code is made for. A warm start imports this, so it stays light."""

from plait.devices.llvm.binding import llvm
from plait.errors import DeviceError
from plait.records import dataclass

TRIPLE = "nvptx64-nvidia-cuda"

PTX_VERSION = 81
"""The first that allows a kernel more than 4 KiB of parameters."""
MAX_PARAMETERS = 32764 // 8

# Each architecture that gets PTX of its own. Those in between, and newer ones, add nothing that a
# generated kernel uses.
_PTX_ARCHS = (75, 80, 90)


@dataclass(frozen=True)
class Target:
    """A PTX target. `arch` is the compute capability without its point: 80 for 8.0."""

    arch: int

    def __post_init__(self) -> None:
        if self.arch < (oldest := min(_PTX_ARCHS)):
            raise DeviceError(
                f"this GPU has compute capability {self.arch / 10}, "
                f"and Plait needs {oldest / 10} or later"
            )

    @property
    def ptx_arch(self) -> int:
        """The driver compiles PTX for any GPU that is at least as new as its target."""
        return max(arch for arch in _PTX_ARCHS if arch <= self.arch)

    @property
    def key(self) -> str:
        """Equal for GPUs that get the same kernels."""
        return f"llvm {llvm.llvm_version_info} {TRIPLE} ptx{PTX_VERSION} sm_{self.ptx_arch}"

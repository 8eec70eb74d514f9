"""What NVIDIA's driver says of this machine, so that a failure on CUDA can name its cause.

torch and onnxruntime each report these in their own terms, or not at all.
"""

import ctypes

from model_store.errors import DeviceError

_DRIVER = "libcuda.so.1"
# The values of the driver's own enums.
_NO_DEVICE = 100
_CAPABILITY = (75, 76)
# By CUDA's major version.
_OLDEST_DRIVER = {12: 525, 13: 580}
_OLDEST_CARD = {12: (5, 0), 13: (7, 5)}


def driver_present() -> bool:
    """Returns whether NVIDIA's driver loads. It calls nothing in the driver, so the process may still fork."""
    try:
        ctypes.CDLL(_DRIVER)
    except OSError:
        return False
    return True


def usable_card(library: str, cuda_version: str, index: int = 0) -> str:
    """Describes the card, or raises why `library`, built for that version of CUDA, can't use it.

    It starts CUDA, which a process that is forked afterwards can't use.
    """
    if not driver_present():
        raise DeviceError("no NVIDIA driver was found")
    driver, needed = ctypes.CDLL(_DRIVER), int(cuda_version.partition(".")[0])
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    _call(driver, "cuDriverGetVersion", ctypes.byref(version))
    if version.value < 1000 * needed:
        raise DeviceError(
            f"the NVIDIA driver runs CUDA up to {version.value // 1000}.{version.value % 1000 // 10}, and {library}"
            f" needs {needed}; update the driver"
            + (f" to {_OLDEST_DRIVER[needed]} or later" if needed in _OLDEST_DRIVER else "")
        )
    _call(driver, "cuInit", 0)
    _call(driver, "cuDeviceGet", ctypes.byref(device), index)
    _call(driver, "cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)
    for value, attribute in zip((major, minor), _CAPABILITY, strict=True):
        _call(driver, "cuDeviceGetAttribute", ctypes.byref(value), attribute, device)
    card = f"{name.value.decode()} (compute capability {major.value}.{minor.value})"
    if (major.value, minor.value) < (oldest := _OLDEST_CARD.get(needed, (0, 0))):
        raise DeviceError(
            f"the {card} is too old for {library}, whose CUDA {needed} needs {oldest[0]}.{oldest[1]} or more;"
            " use a newer card, or the CPU"
        )
    return card


def explained(error: Exception, library: str, card: str) -> str:
    """Returns a CUDA error's cause, on one line. A build's kernels may leave out a new card as well as an old one."""
    if "no kernel image" in str(error):
        return f"this build of {library} has no kernels for the {card}; install one that has, or use the CPU"
    return " ".join(str(error).split())


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    if (code := getattr(driver, function)(*arguments)) == _NO_DEVICE:
        raise DeviceError("the NVIDIA driver sees no card; check CUDA_VISIBLE_DEVICES, and a container's --gpus")
    if code:
        driver.cuGetErrorString(code, ctypes.byref(text := ctypes.c_char_p()))
        cause = (text.value or b"unknown").decode()
        raise DeviceError(f"the NVIDIA driver failed with error {code} ({cause}); check that nvidia-smi works")

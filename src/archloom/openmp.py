"""numba's OpenMP layer on a Linux system that has no libgomp of its own, as slim container images do not."""

import importlib
import importlib.util
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_POOL = "numba.np.ufunc.omppool"
_WANTED, _IN_TORCH = b"libgomp.so.1.0.0", b"libgomp.so.1"


@cache
def load_numba_pool() -> None:
    """Make the layer importable. Call this after importing torch, which loads its own libgomp.

    numba's wheel asks for that library by a longer name, which only a system's copy has. The loader takes no aliases,
    so a temporary copy of the layer asks by torch's name. Failing that, numba starts a slower pool of its own.
    """
    try:
        importlib.import_module(_POOL)
    except ImportError as error:
        if error.path and _WANTED.decode() in str(error):
            with suppress(ImportError, OSError):
                _import_relinked(Path(error.path))


def _import_relinked(extension: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, extension.name)
        copy.write_bytes(extension.read_bytes().replace(_WANTED, _IN_TORCH.ljust(len(_WANTED), b"\0")))
        specification = importlib.util.spec_from_file_location(_POOL, copy)
        assert specification is not None
        sys.modules[_POOL] = importlib.util.module_from_spec(specification)

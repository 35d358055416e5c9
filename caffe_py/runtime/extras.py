"""Optional dependencies, imported on first use."""

import importlib
from typing import Any

from ..errors import MissingExtraError

_PACKAGES = {
    "PIL": "pillow",
    "cupy": "cupy-cuda12x  (or cupy-cuda13x, to match your CUDA)",
    "cv2": "opencv-python-headless",
}


def require(module: str, purpose: str) -> Any:
    """Import an extra, or say what needs it and how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        root = module.partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs {root}, which cannot be imported ({error}). "
            f"Install it with: pip install {_PACKAGES.get(root, root)}"
        ) from error

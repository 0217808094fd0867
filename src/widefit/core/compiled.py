"""How inner loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from llvmlite.binding import add_symbol
from numba import njit, types
from numba.extending import get_cython_function_address

# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_compile = partial(njit, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and keep the result beside the package or else in the user's cache folder."""
    try:
        return cast(Function, _compile(cache=True)(function))
    except RuntimeError:  # Neither place can be written, as in some containers, so each process compiles anew.
        return cast(Function, _compile()(function))


def part[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile within the one kernel that calls it. Each level of calls would optimise all the code below it again."""
    return cast(Function, _compile(inline="always")(function))


def lapack(name: str, pointers: int) -> Any:
    """A routine of SciPy's LAPACK, for kernels. It goes by a name, since a kernel with an address is not cached."""
    add_symbol(f"widefit_{name}", get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(f"widefit_{name}", types.void(*[types.voidptr] * pointers))

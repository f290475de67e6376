"""This module manages a fit's memory limit, threads, compilation, random seeds and messages."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

GIB = 2**30
ROWS_NAMED = 10  # the most rows that a message lists
THREADED_CELLS = 200_000  # the fewest cells per call for which threads save time

S = TypeVar("S")
T = TypeVar("T")
Tick = Callable[[], object]

_BLAS_OWNER = threading.Lock()
_SILENCED: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


def check_memory(n_bytes: float, limit: float, problem: str, remedy: str) -> None:
    """Raise a ValueError if the estimated working memory is above `limit`, which is in GiB.

    `problem` is the subject of the message's first sentence, and `remedy` is its second sentence.
    """
    if n_bytes > limit * GIB:
        raise ValueError(
            f"{problem} would need about {n_bytes / GIB:.3g} GiB of working memory, and the limit "
            f"is {limit:g} GiB. {remedy} Or raise memory_limit, if the machine has that much."
        )


def thread_budget() -> int:
    """Return the number of threads that a fit may use.

    It is the OpenMP limit, which threadpoolctl, joblib, torch and OMP_NUM_THREADS all set, or 1 if
    no OpenMP library is loaded.
    """
    pools = _thread_pools().select(user_api="openmp").lib_controllers
    return min((pool.num_threads for pool in pools), default=1)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Limit BLAS, OpenMP and torch to one thread within this context.

    More threads only slow down work on small matrices, and change its rounding.
    """
    with ExitStack() as stack:
        # torch's own count also governs its MKL, which no longer follows OpenMP once it is set.
        if (torch := sys.modules.get("torch")) and (n_threads := torch.get_num_threads()) > 1:
            torch.set_num_threads(1)
            stack.callback(torch.set_num_threads, n_threads)
        stack.enter_context(_thread_pools().select(user_api="openmp").limit(limits=1))
        stack.enter_context(one_blas_thread())
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread within this context.

    NumPy and SciPy each have a pool of threads, and work that alternates between the two libraries
    is faster without them. If this context is already open anywhere in the process, nothing more is
    set, and the limit ends with that first context.
    """
    with ExitStack() as stack:
        # BLAS has one limit for the whole process, so only one thread may set it. A second thread
        # would read the limit as 1, and restore that value afterwards.
        if _BLAS_OWNER.acquire(blocking=False):
            stack.callback(_BLAS_OWNER.release)
            stack.enter_context(_thread_pools().select(user_api="blas").limit(limits=1))
        yield


def in_threads(function: Callable[[S], T], items: Sequence[S], n_cells: int) -> Iterator[T]:
    """Yield `function(item)` for each item in order, using threads if they would save time.

    They do if `n_cells`, the cells that one call works on, is at least `THREADED_CELLS`. Threads
    inside BLAS would gain less, because NumPy's and torch's pools compete.
    """
    n_threads = min(thread_budget(), len(items)) if n_cells >= THREADED_CELLS else 1
    if n_threads <= 1:
        yield from map(function, items)
        return
    with single_threaded():
        parallel = Parallel(n_threads, backend="threading", return_as="generator")
        # OpenMP keeps a limit per thread, so each job must set its own.
        job = single_threaded()(function)
        yield from parallel(delayed(copy_context().run)(job, item) for item in items)


def _thread_pools() -> ThreadpoolController:
    """Return the controller of the thread pools, including torch's if torch is imported."""
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.get_num_threads()  # it sets up its pool on first use, which would undo a limit
    return _find_thread_pools(torch is not None)


@cache
def _find_thread_pools(with_torch: bool) -> ThreadpoolController:
    """Search for the loaded thread pools; `with_torch` serves only as the key of the cache.

    The search takes milliseconds, so it is repeated only once torch has brought its own pool.
    """
    return ThreadpoolController()


@contextmanager
def progress_bar(verbose: int, description: str, total: int | None = None) -> Iterator[Tick]:
    """Yield a function that advances a bar, or does nothing when `verbose` is 0."""
    if not verbose:
        yield lambda: None
        return
    with tqdm(desc=description, total=total) as bar:
        yield bar.update


def own_generator(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a generator seeded by `random_state`; None leaves NumPy's global state alone."""
    if random_state is None:
        return np.random.default_rng()
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))


def listed_rows(rows: np.ndarray) -> str:
    """Return a phrase for a message that lists the first few `rows` by position."""
    first = ", ".join(map(str, np.sort(rows)[:ROWS_NAMED]))
    return f"row{'s' * (len(rows) > 1)} {first}{' and more' * (len(rows) > ROWS_NAMED)}"


@contextmanager
def silenced(category: type[Warning] = Warning) -> Iterator[None]:
    """Drop this package's warnings of one class, in the calling thread and in its `in_threads`.

    `warnings.catch_warnings` would change the filters of every thread, and can leave them changed.
    """
    token = _SILENCED.set((*_SILENCED.get(), category))
    try:
        yield
    finally:
        _SILENCED.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning, unless it is `silenced`, at the first caller outside this package."""
    if issubclass(category, _SILENCED.get()):
        return
    package, frame, level = str(Path(__file__).parents[1]), sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def compiled(function: Callable[..., Any], **more: Any) -> Any:
    """Return `function` as numba compiles it on first use, to run without the GIL.

    The machine code is cached on disk if a writable directory exists.
    """
    from numba import njit  # slow to import, and GradKCCA seldom needs it

    options = {"nogil": True, "error_model": "numpy", **more}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:
        return njit(**options)(function)


def vectorised(function: Callable[..., Any]) -> Any:
    """Return `function` as `compiled` does, but allow the compiler to reorder sums.

    Sums cannot use vector instructions otherwise.
    """
    return compiled(function, fastmath={"reassoc", "contract"})

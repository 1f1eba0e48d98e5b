"""The JIT decorators and compiler options of every kernel.

Each use of numba's private API states what it gains, in CPU time.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.resources import files
from importlib.resources.abc import Traversable
from types import FunctionType, SimpleNamespace
from typing import cast

import numba
from numba import types
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.extending import register_jitable

_ENTRY_POINTS: dict[object, object] = {}
_JIT_OPTIONS = {
    # These allow vectorised reductions, and preserve NaN and infinity semantics.
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # Private option: no reference counting, as kernels create no arrays. It halves JSON transcoding time.
    "_nrt": False,
}


def _iterate_source_files(directory: Traversable) -> Iterator[bytes]:
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.name not in ("connectors", "__pycache__") and entry.is_dir():
            yield from _iterate_source_files(entry)


# numba invalidates its cache when a kernel's own file changes, but not when a callee's file does.
_SOURCE_CHECKSUM = zlib.crc32(b"".join(_iterate_source_files(files("streamsns"))))


def jit_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` for calls from Python, and cache the machine code on disk."""
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    compiled = numba.njit(**_JIT_OPTIONS)(function)
    with suppress(RuntimeError):  # No cache directory is writable, so each process compiles.
        compiled.enable_caching()
    return cast(Function, compiled)


def compile_entry_point[Function: Callable[..., object]](compiled: Function, *arguments: object) -> Function:
    """Return the kernel `compiled`, specialised to the types of `arguments`, without type dispatch.

    The caller must pass exactly those types. Bypassing numba's dispatcher saves 13 % of
    `Detector.process_one` on a two-field record, and 23 % of a mixture's `score_one` plus `learn_one`.
    """
    if compiled not in _ENTRY_POINTS:
        with event.install_listener("numba:compile", _COMPILATION_LOGGER):
            _ENTRY_POINTS[compiled] = cast(Dispatcher, compiled).compile(tuple(map(numba.typeof, arguments)))
    return cast(Function, _ENTRY_POINTS[compiled])


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs one warning when the first compilation starts."""

    has_logged = False

    def on_start(self, _: object) -> None:
        if not self.has_logged:
            self.has_logged = True
            logging.getLogger("streamsns").warning(
                "compiling streamsns's kernels; this happens once, within a minute"
            )

    def on_end(self, _: object) -> None:
        pass


_COMPILATION_LOGGER = _CompilationLogger()


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A library that is only linked into kernels, and is neither optimised nor emitted by itself.

    numba would optimise and emit each function with all its callees, once for every level of the call tree.
    Leaving that to the top-level kernel halves the detector's compile time.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    @property
    def codegen(self) -> object:
        # Without emitted code there is no symbol for the Python environment, which no kernel uses.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class _LinkOnlyCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: FunctionType) -> object:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _compile_link_only[Function: Callable[..., object]](function: Function, force_inline: bool) -> Function:
    """Return a dispatcher for `function` that only kernels can call.

    numba would compile a specialisation for each literal argument, although LLVM folds constants anyway.
    Overriding `get_call_template` to drop the literal types saves 19 % of the detector's compile time.
    """
    # If omitted, `forceinline` would be inherited from the caller.
    compiled = numba.jit(
        forceinline=force_inline, no_cpython_wrapper=True, pipeline_class=_LinkOnlyCompiler, **_JIT_OPTIONS
    )(function)
    get_call_template = compiled.get_call_template
    compiled.get_call_template = lambda argument_types, keyword_types: get_call_template(
        tuple(map(types.unliteral, argument_types)), keyword_types
    )
    return cast(Function, compiled)


def jitable[Function: Callable[..., object]](function: Function) -> Function:
    """Make `function` callable from kernels. Calls from Python remain interpreted."""
    return cast(Function, register_jitable(**_JIT_OPTIONS)(function))


def jit_noinline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` for calls from kernels only, without forced inlining."""
    return _compile_link_only(function, False)


def jit_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` for calls from kernels only, and always inline it."""
    return _compile_link_only(function, True)

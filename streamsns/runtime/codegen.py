"""Type aliases for the arguments that numba passes to a code generator."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature as NumbaSignature

type Builder = ir.IRBuilder
type Context = BaseContext
type NumbaType = types.Type
type Signature = NumbaSignature
type Value = ir.Value
type Values = Sequence[Value]
type Intrinsic = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value | None]]
"""An intrinsic's signature for the given argument types, and its code generator."""

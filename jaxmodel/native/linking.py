"""From LLVM's text to machine code in this process. What has been compiled once is kept on disk."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.native.flow import Function, define
from jaxmodel.native.values import Value

MACHINE_CODE = Shelf("machine-code", most_bytes=1 << 26, programs=True)


class _Linker:
    def __init__(self) -> None:
        import llvmlite
        from llvmlite import binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.llvm, self.lock = llvm, threading.RLock()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self.host = f"{llvmlite.__version__} {target.triple} {cpu} {features}"
        self.machine = target.create_target_machine(cpu, features, opt=2, jit=True)
        self.plain_machines = [target.create_target_machine(cpu, features, opt=level, jit=True) for level in (0, 1)]
        self.loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        self.addresses: dict[str, int] = {}

    def link(self, function: Function) -> int:
        with self.lock:
            if function.symbol not in self.addresses:
                for callee in function.callees:
                    self.link(callee)
            return self.load(function.symbol, lambda: machine_code(function, self.machine))

    def load(self, symbol: str, compile_now: Callable[[], bytes]) -> int:
        with self.lock:
            if symbol not in self.addresses:
                key = key_of(symbol, self.host, source_version("native/*.py"))
                if (code := MACHINE_CODE.load(key)) is None:
                    MACHINE_CODE.save(key, code := compile_now())
                    _trim_once()
                self.loader.add_object_file(self.llvm.ObjectFileRef.from_data(code))
                self.loader.finalize_object()
                self.addresses[symbol] = self.loader.get_function_address(symbol)
            return self.addresses[symbol]


def machine_code(function: Function, machine: Any, passes: Sequence[str] | None = None) -> bytes:
    """An object file, for one of LLVM's target machines. The passes are by default those of `-O1`."""
    from llvmlite import binding as llvm

    module = llvm.parse_assembly(function.text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    manager = builder.getModulePassManager() if passes is None else llvm.create_new_module_pass_manager()
    for name in passes or ():
        getattr(manager, f"add_{name}_pass")()
    manager.run(module, builder)
    return machine.emit_object(module)


_linker = cache(_Linker)
_trim_once = cache(MACHINE_CODE.trim)


def address_of(function: Function) -> int:
    return _linker().link(function)


def address_by_key(key: str, write: Callable[[], Function], optimised: bool, passes: Sequence[str] = ()) -> int:
    """For a function that calls no other, and needs few of LLVM's passes or none.

    It is written only if the cache lacks it. Code that is not `optimised` is ready several times sooner, and takes
    half as long again to run.
    """
    symbol, linker = f"f{key}{optimised:d}", _linker()

    def compile_now() -> bytes:
        function = write()
        renamed = function._replace(text=function.text.replace(function.symbol, symbol, 1))
        return machine_code(renamed, linker.plain_machines[optimised], passes)

    return linker.load(symbol, compile_now)


@cache
def from_python(write: Callable[..., Value], *layouts: np.dtype) -> Callable[..., int]:
    """`write` as a function to call from Python. It takes the addresses of structures, and returns 32 bits."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_uint64] * len(layouts))
    return signature(address_of(define(write, [(layout, 1) for layout in layouts])))

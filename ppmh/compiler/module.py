"""Builds a program's LLVM module and turns it into machine code."""

import ctypes
import functools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from ppmh.compiler.frame import PROCEDURE_TYPE, Frame, Memory
from ppmh.compiler.host import host
from ppmh.compiler.loops import LoopEmitter, for_each
from ppmh.compiler.routines import emit_routine, emit_transfer
from ppmh.compiler.statements import (
    AddressTable,
    Assign,
    Buffer,
    Cycle,
    Item,
    Nest,
    Procedure,
    Routine,
    Stage,
    Sweep,
    Tensor,
    Transfer,
)
from ppmh.compiler.tables import emit_table
from ppmh.compiler.values import BYTE, LONG, POINTER, Value, counting, offset_pointer

# A callback takes its number and sets the first word of the workspace to 1 if all went well.
CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
# workspace, table, callback; first group, end group, chains; first row, end row, rows.
# It returns the first row that it did not finish.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 6)
_CALLBACK_POINTER = ir.FunctionType(ir.VoidType(), [LONG]).as_pointer()
_ENTRY_TYPE = ir.FunctionType(LONG, [POINTER, POINTER, _CALLBACK_POINTER] + [LONG] * 6)
_LLVM_LOCK = threading.Lock()


def _emit_procedure(module: ir.Module, procedure: Procedure, width: int) -> ir.Function:
    function = ir.Function(module, PROCEDURE_TYPE, module.get_unique_name("procedure"))
    function.attributes.add("noinline")
    frame = Frame(function, width)
    frame.builder.inlines = False
    for buffer in procedure.spills:
        frame.memories[buffer] = frame.on_stack(buffer, frame.lanes(buffer))
    loops = LoopEmitter(frame)

    def emit(item: Item) -> None:
        if isinstance(item, Routine):
            emit_routine(frame, item)
        elif isinstance(item, Transfer):
            emit_transfer(frame, item, frame.table_entry(item.slot))
        elif isinstance(item, AddressTable):
            emit_table(frame, item)
        elif isinstance(item, Sweep):
            loops.sweep(item, emit)
        else:
            assert isinstance(item, Nest | Assign)
            loops.emit(item)

    for item in procedure.items:
        emit(item)

    def spill(buffer: Buffer) -> None:
        source, target = frame.memories[buffer], frame.in_workspace(buffer, frame.lanes(buffer))
        for_each(frame, buffer.size, lambda index: target.store(index, source.load(index)))

    for buffer in procedure.spills:
        spill(buffer)
    frame.finish()
    return function


def _calls_python(stage: Stage) -> bool:
    if isinstance(stage, Cycle):
        return any(map(_calls_python, stage.stages))
    return isinstance(stage, int)


def _emit_entry(
    module: ir.Module, name: str, stages: Sequence[Stage], width: int, size: int
) -> None:
    function = ir.Function(module, _ENTRY_TYPE, name)
    builder = ir.IRBuilder(function.append_basic_block())
    workspace, table, callback, *numbers = function.args
    first_group, end_group, chains, first_row, end_row, rows = (Value(builder, n) for n in numbers)
    status = Memory(builder, workspace, LONG, 0)

    def integers(tensor: Tensor, group: Value, lanes: int) -> Value:
        start = offset_pointer(builder, workspace, BYTE, group * size + tensor.buffer.address)
        return Memory(builder, start, LONG, lanes).load(tensor.offset)

    def repeat(cycle: Cycle, row: Value, first: Value, end: Value) -> None:
        after = builder.append_basic_block()
        with counting(builder, 0, integers(cycle.count, first, 0)):
            halt = offset_pointer(builder, workspace, LONG, 1)  # another thread may set it
            halted = builder.load_atomic(halt, "monotonic", 8, typ=LONG)
            with builder.if_then(builder.icmp_signed("!=", halted, LONG(0)), likely=False):
                builder.ret(row.raw)
            if cycle.going:
                body = builder.append_basic_block()
                with counting(builder, first, end) as group:
                    flags = integers(cycle.going, group, width)
                    some = functools.reduce(operator.or_, map(flags.lane, range(width)))
                    with builder.if_then(some.differs(0).raw):
                        builder.branch(body)
                builder.branch(after)
                builder.position_at_end(body)
            for inner in cycle.stages:
                run(inner, row, first, end)
        builder.branch(after)
        builder.position_at_end(after)

    def run(stage: Stage, row: Value, first: Value, end: Value) -> None:
        if isinstance(stage, Procedure):
            procedure = _emit_procedure(module, stage, width)
            with counting(builder, first, end) as group:
                own = offset_pointer(builder, workspace, BYTE, group * size)
                builder.call(procedure, [own, table, group.raw, chains.raw, row.raw, rows.raw])
        elif isinstance(stage, Cycle) and stage.going and not _calls_python(stage):
            with counting(builder, first, end) as group:  # no group waits for another
                repeat(stage, row, group, group + 1)
        elif isinstance(stage, Cycle):
            repeat(stage, row, first, end)
        else:
            status.store(0, row.like(0))
            builder.call(callback, [LONG(stage)])
            with builder.if_then(status.load(0).equals(0).raw, likely=False):
                builder.ret(row.raw)

    with counting(builder, first_row, end_row) as row:
        for stage in stages:
            run(stage, row, first_group, end_group)
    builder.ret(end_row.raw)


class _Passes(llvm.ModulePassManager):
    # llvmlite's class inherits an empty `_dispose` ahead of this one, and so is never freed.
    _dispose = llvm.newpassmanagers.NewPassManager._dispose


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Run the few passes that matter; loops arrive fused, hoisted and vectorised."""
    passes = _Passes()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_new_gvn_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, _pass_builder(machine))


def _pass_builder(machine: llvm.TargetMachine) -> llvm.PassBuilder:
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))


class MachineCode:
    """The compiled entries of a program. The code is freed with this object."""

    def __init__(self, entries: Sequence[Sequence[Stage]], width: int, workspace_size: int) -> None:
        cpu, features = host()
        module = ir.Module()
        for number, stages in enumerate(entries):
            _emit_entry(module, f"entry{number}", stages, width, workspace_size)
        target = llvm.Target.from_triple(llvm.get_process_triple())
        with _LLVM_LOCK:
            machine = target.create_target_machine(cpu, features, opt=2, jit=True)
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            self._context = llvm.create_context()  # its own, so that its constants are freed too
            parsed = llvm.parse_assembly(str(module), self._context)
            parsed.verify()
            _optimise(parsed, machine)
            self._engine = llvm.create_mcjit_compiler(parsed, machine)
            self._engine.finalize_object()
            addresses = [
                self._engine.get_function_address(f"entry{n}") for n in range(len(entries))
            ]
        self.entries: list[Any] = [_ENTRY(address) for address in addresses]

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context goes

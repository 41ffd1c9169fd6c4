"""Records torch's functions as Python calls them: their values, and which reads whose result.

It is a torch function mode, which passes each call on unchanged. A dispatch mode would see more,
but torch computes some results in another way under one.
"""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any

from ..disguise import hide_frame
from ..probes.held import list_nodes
from . import roles
from .record import LEAST_STEP_NS, LOADING, OPERATOR, Instant, Operator, Place, Record
from .values import list_tensors, measure

_NO_READS = ("size", "dim", "numel", "stride", "__len__", "is_contiguous", "is_floating_point")
_OPTIMIZERS = f"{os.sep}torch{os.sep}optim{os.sep}"
# These files of torch's only pass a call on.
_RELAYS = ("overrides.py", "_tensor.py", "functional.py", "_jit_internal.py")


class Operators:
    def __init__(self, record: Record, find_place: Callable[[FrameType], Place | None]) -> None:
        self._record = record
        self._find_place = find_place
        self._thread = get_ident()
        self._count = 0
        self._made: dict[int, tuple[weakref.ref[Any], int]] = {}  # by a tensor's id, its operator
        self._awaiting_backward: list[tuple[int, Operator]] = []  # with its autograd node's number
        self._mode = self._make_mode()

    def push(self) -> None:
        self._record.loop.torch._C._push_on_torch_function_stack(self._mode)

    def remove(self) -> bool:
        """Whether it was there. It is not while one of its calls is under way."""
        native = self._record.loop.torch._C
        modes = [
            native._pop_torch_function_stack() for _ in range(native._len_torch_function_stack())
        ]
        for each in reversed(modes):
            if each is not self._mode:
                native._push_on_torch_function_stack(each)
        return self._mode in modes

    def add_reader(self, values: Any, role: str = roles.OTHER) -> None:
        """Code that is not watched gets these, and may need all of them."""
        turns = [each for each in self._record.turns if each.kind != LOADING]
        if turns and (inputs := self._find_makers(list_tensors(values))):
            self._count += 1
            turns[-1].operators.append(Operator(self._count, role=role, inputs=inputs))

    def note_living_tensors(self) -> None:
        """Count the tensors that the script still holds as read, since it may read them later."""
        self.add_reader([each() for each, _ in self._made.values()], roles.KEPT)
        self._made.clear()

    def _make_mode(self) -> Any:
        record, record_call = self._record, self._record.guard(self._record_call)

        def wrapper(_: Any, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if record.turn is None or record.is_busy or get_ident() != self._thread:
                return func(*args, **(kwargs or {}))
            start, record.is_busy = record.now(), True
            try:
                result = func(*args, **(kwargs or {}))
            finally:
                record.is_busy = False
            record_call(func, args, kwargs or {}, result, start, sys._getframe(1))
            return result

        base = record.loop.torch.overrides.TorchFunctionMode
        return type("Audit", (base,), {"__torch_function__": hide_frame(wrapper)})()

    def _record_call(
        self, func: Any, args: Any, kwargs: Any, result: Any, start: Instant, at: FrameType
    ) -> None:
        record, name = self._record, getattr(func, "__name__", "")
        if name in _NO_READS or (name == "__get__" and not list_tensors(result)):
            return
        with record.working():
            end, turn = record.now(), record.turn
            while at.f_back and at.f_code.co_filename.endswith(_RELAYS):
                at = at.f_back
            place = _OPTIMIZERS not in at.f_code.co_filename and self._find_place(at)
            if turn is None or not place or not record.may_read_values:
                self.add_reader((args, kwargs))
                return
            name = func.__self__.__name__ if name == "__get__" else name
            site = record.site((name, place, at.f_code, at.f_lasti), OPERATOR, name, place)
            inputs, outputs = list_tensors((args, kwargs)), list_tensors(result)
            is_in_place = any(each is tensor for each in outputs for tensor in inputs)
            is_in_place &= name.endswith("_") or bool(kwargs.get("inplace") or "out" in kwargs)
            net_ns = end.net_ns - start.net_ns
            if net_ns >= LEAST_STEP_NS and outputs and not is_in_place:
                record.add_step(site, start, end, (args, kwargs), result)
            if turn.kind != LOADING:
                role = roles.OTHER, 1.0, 1.0
                with contextlib.suppress(Exception):  # An odd call reads all of its input.
                    role = roles.find_role(name, args, kwargs, result)
                if is_in_place and len(inputs) > 1 and role[0] != roles.COPY:
                    role, outputs = (roles.OTHER, 1.0, 1.0), []
                self._count += 1
                operator = Operator(self._count, site, start.clock_ns, net_ns, *role)
                self._link(operator, inputs, outputs)
                turn.operators.append(operator)
                record.check_room()
            if record.turn is None:
                self.note_living_tensors()

    def _link(self, operator: Operator, inputs: list[Any], outputs: list[Any]) -> None:
        """Fill in its sizes and what made its inputs, and remember what it made."""
        operator.inputs = self._find_makers(inputs)
        operator.values = sum(each.numel() for each in outputs)
        operator.bytes = sum(measure(each)[0] for each in outputs)
        operator.given_bytes = sum(measure(each)[0] for each in inputs)
        for each in outputs:
            self._made[id(each)] = weakref.ref(each), operator.number
        if len(outputs) == 1 and (node := outputs[0].grad_fn) is not None:
            self._awaiting_backward.append((node._sequence_nr(), operator))
        if operator.role == roles.BACKWARD and inputs:
            self._note_backward(inputs)

    def _note_backward(self, losses: list[Any]) -> None:
        nodes = list_nodes([each.grad_fn for each in losses if each.grad_fn is not None])
        if reached := {each._sequence_nr() for each in nodes}:
            for number, operator in self._awaiting_backward:
                operator.is_trained_on = number in reached
            self._awaiting_backward = [x for x in self._awaiting_backward if x[0] not in reached]

    def _find_makers(self, tensors: list[Any]) -> list[tuple[int, int, int]]:
        """For each that was seen made: its operator, its position here and its number of values."""
        found: Any = ((self._made.get(id(x)), at, x) for at, x in enumerate(tensors))
        return [(made[1], at, x.numel()) for made, at, x in found if made and made[0]() is x]

"""Times every module's forward while the trace runs, and at no other time.

It patches the base class, as hooks would be pickled with the model and turn fast paths off.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any

from ..compiler import count_graphs
from ..marks.loop import Loop
from ..patches import Function, Patches
from .frozen import FrozenProbe
from .lines import LineProbe

_MOST_CALLS = 20_000
_MOST_SCANNED = 2**20  # elements of one weight
_MOST_SCANNED_IN_ALL = 2**25


class ModuleProbe:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._patches: Patches | None = None
        self._has_started = False
        self._modules: dict[int, weakref.ref[Any]] = {}  # callers ahead of those that they call
        self._lines = LineProbe(loop)
        self._frozen = FrozenProbe(loop.torch)
        self._callers: dict[int, tuple[str, int, str] | None] = {}  # the user's line, by module
        # module, start, end, and autograd's sequence number at both, which its nodes will carry
        self._calls: list[tuple[int, int, int, int, int]] = []

    def start(self) -> None:
        # Compiled code is guarded on what modules look like, and has no layers left to time.
        if self._has_started or count_graphs():
            return
        self._has_started = True
        self._patches = Patches()
        self._loop.patches.on_restore(self._patches.restore)
        self._patches.wrap("torch.nn.modules.module:Module._call_impl", self._wrap_call)
        self._lines.start()

    def finish(self) -> None:
        patches, self._patches = self._patches, None
        if patches is None:
            return
        patches.restore()
        self._lines.finish()
        modules = {key: m for key, each in self._modules.items() if (m := each()) is not None}
        number = {key: index for index, key in enumerate(modules)}
        calls = [(number[key], *rest) for key, *rest in self._calls if key in number]
        with contextlib.suppress(Exception):  # An odd module costs this fact, and no more.
            value = {
                "modules": self._describe(modules),
                "calls": calls,
                "lines": [self._callers[key] for key in modules],
            }
            self._loop.clock.journal.note("fact", name="modules", value=value)
            with self._loop.clock.overhead():
                self._note_subnormals(list(modules.values()))
                frozen = self._frozen.describe(list(modules.values()))
                self._loop.clock.journal.note("fact", name="frozen", value=frozen)
        self._calls.clear()

    def _wrap_call(self, original: Function) -> Function:
        loop, clock, calls, modules = self._loop, self._loop.clock, self._calls, self._modules
        sequence = getattr(loop.torch.autograd, "_get_sequence_nr", int)
        see_output = Patches().guard(self._frozen.see)

        def wrapper(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if loop.is_compiling() or not loop.may_mark() or len(calls) >= _MOST_CALLS:
                return original(module, *args, **kwargs)
            if id(module) not in modules:
                modules[id(module)] = weakref.ref(module)
                self._callers[id(module)] = self._lines.find_user_line(sys._getframe())
            first, start_ns = sequence(), clock.now()
            try:  # Checkpointing ends a recomputation by raising.
                result = original(module, *args, **kwargs)
            finally:
                calls.append((id(module), start_ns, clock.now(), first, sequence()))
            see_output(module, args, result, sequence() != first)
            return result

        return wrapper

    def _note_subnormals(self, modules: list[Any]) -> None:
        """By a module's number, the share of its weights that are too small to be normal floats."""
        torch, shares, left = self._loop.torch, [], _MOST_SCANNED_IN_ALL
        for number, module in enumerate(modules):
            found = scanned = 0
            for weight in vars(module)["_parameters"].values():
                is_plain = type(weight) is torch.nn.Parameter and weight.layout == torch.strided
                if not (is_plain and weight.is_cpu and weight.ndim and weight.numel() and left > 0):
                    continue
                if weight.dtype in (torch.float32, torch.bfloat16, torch.float64):
                    sizes = weight.detach()[:: 1 + weight.numel() // _MOST_SCANNED].abs()
                    found += int(((sizes > 0) & (sizes < torch.finfo(weight.dtype).tiny)).sum())
                    scanned += sizes.numel()
            left -= scanned
            if found:
                shares.append((number, found / scanned))
        if shares:
            self._loop.clock.journal.note("fact", name="subnormals", value=shares)

    def _describe(self, modules: dict[int, Any]) -> list[tuple[str, str, str, int]]:
        """Each module's name, its class, and the file and line of its `forward`."""
        names: dict[int, str] = {}
        for key, module in modules.items():
            if key in names:
                continue
            kind, taken = type(module).__name__, set(names.values())
            options = (kind if count == 1 else f"{kind}#{count}" for count in range(1, 10**6))
            root = next(option for option in options if option not in taken)
            members = {id(m): path for path, m in self._loop.torch.nn.Module.named_modules(module)}
            prefix = "" if taken.isdisjoint(members.values()) else f"{root}."
            for member, path in members.items():
                names.setdefault(member, prefix + path if path else root)
        return [(names[key], type(m).__name__, *_locate(m)) for key, m in modules.items()]


def _locate(module: Any) -> tuple[str, int]:
    forward = next(
        vars(base)["forward"] for base in type(module).__mro__ if "forward" in vars(base)
    )
    code = getattr(getattr(forward, "__wrapped__", forward), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)

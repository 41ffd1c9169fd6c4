"""Copies a torch.profiler trace without the script's labels and metadata, an event at a time."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..phases import PHASES
from ..protocol import ANCHOR
from ..trace_repair import repair
from .known import MASK, WORDS, is_number

_AHEAD_CHARACTERS = 2**21  # that are read ahead, and so the most that one event may have
_THREAD_ID_DIGITS = 7
_SEPARATORS = re.compile(r"[\s,:]*")
_TIME = re.compile(r'"ts"\s*:\s*[\d.eE+-]+')

_HEADERS = ("deviceProperties", "baseTimeNanoseconds", "displayTimeUnit")
_FIELDS = {"ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "id", "bp", "s"}
_TEXT_ARGUMENTS = {"Input type", "Collective name", "dtype"}
_NUMERIC_VALUE = re.compile(r"([-+\d.,\[\] ]|(?<=[\d.])e|True|False|None|inf|nan)*")
# The events of these categories are named by code, and never by a string of the script's.
_CODE_CATEGORIES = re.compile(
    r"([a-z\d]+_)?(kernel|runtime|driver|sync|insight)|(gpu_)?mem(cpy|set)|python_\w+"
    r"|mtia_ccp_events|hpu_op|collective_comm"
)
_OPERATOR = re.compile(
    r"[\w.]+(::[\w.]+)+(<[\w:<>,&* ]+>)?|\w+Backward\d*|(triton|cpp)_\w*fused\w*|detach_?"
    r"|autograd::engine::evaluate_function: [\w:<>,&* ]+"
)
_TORCH_LABELS = re.compile(
    rf"{ANCHOR}|trainprof::({'|'.join(PHASES)})|ProfilerStep#\d+|(nccl|gloo|xccl|hccl):\w+|FSDP::\w+"
    r"|Optimizer\.\w+#\w+\.\w+|enumerate\(DataLoader\)#\w+\.__next__|record_param_comms"
    r"|((FullySharded|Distributed)?DataParallel)\.\w+|CompiledFunction|TorchDynamo Cache Lookup"
    r"|Torch-Compiled Region(: [\d/_]+)?|## Call CompiledFxGraph \w+ ##|Pregraph bytecode"
    r"|AOTDispatcher Runtime Wrapper Prologue|(process|thread)_(name|labels|sort_index)|\[memory\]"
    r"|((Trace|Iteration Start:) )?PyTorch Profiler( \(\d+\))?|Record Window End|Spans|Traces|"
    r"|fwdbwd|ac2g|async(_gpu|_cpu_to_gpu)?|launch|cpu_(op|instant_event)|Operator|Trace|overhead"
    r"|(gpu_)?user_annotation|(CPU|CUDA) functions|(stream|GPU) \d+ ?"
    r"|thread \d+ \((python[\d.]*|pt_\w+)\)"
)


def hide_trace(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Raises ValueError if the blocks are not a whole trace."""
    text, labels = _JsonReader(blocks), _Labels()
    yield b'{"schemaVersion":1'
    if text.peek() == "[":
        yield from _copy_events(text, labels)
    else:
        text.expect("{")
        while text.peek() != "}":
            key = text.read()[0]
            if key == "traceEvents":
                yield from _copy_events(text, labels)
                continue
            value = text.read()[0]
            if key == "distributedInfo" and isinstance(value, dict):
                value = {name: value.get(name) for name in ("rank", "world_size")}
            elif key not in _HEADERS:
                continue
            yield f',"{key}":{json.dumps(value)}'.encode()
        text.expect("}")
    text.expect("")
    yield b"}"


def _copy_events(text: _JsonReader, labels: _Labels) -> Iterator[bytes]:
    text.expect("[")
    yield b',"traceEvents":['
    gap = "\n"
    while text.peek() != "]":
        event, written = text.read()
        if not isinstance(event, dict):
            raise ValueError("an event is not an object")
        if (hidden := _hide_event(event, labels)) != event:
            # A float cannot hold every digit of a time.
            time, written = _TIME.search(written), json.dumps(hidden)
            written = _TIME.sub(time[0], written, 1) if time else written
        yield (gap + written).encode()
        gap = ",\n"
    text.expect("]")
    yield b"]"


def _hide_event(event: dict[str, Any], labels: _Labels) -> dict[str, Any]:
    hidden = {key: value for key, value in event.items() if key in _FIELDS}
    arguments, category = event.get("args"), str(event.get("cat")).lower()
    if isinstance(arguments, dict):
        hidden["args"] = _hide_arguments(arguments, labels)
    else:
        hidden.pop("args", None)
    is_code = bool(_CODE_CATEGORIES.fullmatch(category))
    for key in ("pid", "tid", "id", *(() if is_code else ("cat", "name"))):
        if type(hidden.get(key)) is str:
            hidden[key] = labels.hide(hidden[key], key == "name" and "annotation" not in category)
    # An autograd function goes by the name of its class.
    is_numbered = category == "cpu_op" and "Sequence number" in hidden.get("args", ())
    if is_numbered and str(event.get("name")).isidentifier():
        hidden["name"] = event.get("name")
    return hidden


def _hide_arguments(arguments: dict[str, Any], labels: _Labels) -> dict[str, Any]:
    hidden = {}
    for key, value in arguments.items():
        if type(value) is int or key in _TEXT_ARGUMENTS or "'" not in repr(value):
            hidden[key] = value
        elif key == "Concrete Inputs" and isinstance(value, list):
            hidden[key] = [each if _NUMERIC_VALUE.fullmatch(str(each)) else "" for each in value]
        elif key in ("name", "labels"):
            hidden[key] = labels.hide(str(value), may_be_operator=False)
    return hidden


class _Labels:
    """Hidden labels are numbered, so that each still counts apart from the others."""

    def __init__(self) -> None:
        self._shown: dict[tuple[str, bool], str] = {}
        self._numbers: dict[str, int] = {}

    def hide(self, label: str, may_be_operator: bool) -> str:
        key = label, may_be_operator
        if key not in self._shown:
            words = re.findall(r"[^\s#:]+", label)
            if (
                _TORCH_LABELS.fullmatch(label)
                or (may_be_operator and _OPERATOR.fullmatch(label))
                or (label.isdecimal() and len(label) <= _THREAD_ID_DIGITS)
                or all(word.lower() in WORDS or is_number(word) for word in words)
            ):
                self._shown[key] = label
            else:  # In old traces, these marks alone tell a label from an operator.
                marks = "## " if label.startswith("## ") else ""
                number = self._numbers.setdefault(label, len(self._numbers) + 1)
                self._shown[key] = f"{marks}{MASK} {number}"
        return self._shown[key]


class _JsonReader:
    """JSON that is read a value at a time."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = codecs.iterdecode(blocks, "utf-8-sig", "replace")
        self._decode = json.JSONDecoder().raw_decode
        self._text, self._at = "", 0

    def peek(self) -> str:
        """The first character of the next value or bracket. It is empty at the end."""
        while len(self._text) - self._at < _AHEAD_CHARACTERS and (block := next(self._blocks, "")):
            self._text, self._at = self._text[self._at :] + block, 0
        gap = _SEPARATORS.match(self._text, self._at)
        self._at = gap.end() if gap else self._at
        return self._text[self._at : self._at + 1]

    def expect(self, bracket: str) -> None:
        if self.peek() != bracket:
            raise ValueError(f"{bracket or 'the end'} is missing")
        self._at += 1

    def read(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self.peek()
        try:
            value, end = self._decode(self._text, self._at)
        except ValueError:
            head, brace, tail = self._text[self._at :].rpartition("}")
            self._text, self._at = repair((head + brace).encode()).decode() + tail, 0
            value, end = self._decode(self._text, 0)
        start, self._at = self._at, end
        return value, self._text[start:end]

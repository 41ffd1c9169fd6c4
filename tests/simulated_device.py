"""A stand-in for `torch.cuda`: streams that run behind the host, events, and a backward thread.

It keeps CUDA's rules. A stream works in order and waits only for the events that it is told to.
An event cannot be read before it has passed, touched during a capture, or destroyed after a fork.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import torch

MS = 10**6
NAME = "Simulated device"
CARD = torch.device("cuda", 0)
ABORTED = 134
_CALL_SECONDS = 2e-6


class Weight(torch.nn.Parameter):
    """It says that it is on the card."""

    device = CARD


class Result(torch.Tensor):
    """So does this, as a loss would."""

    device = CARD
    __torch_function__ = torch._C._disabled_torch_function_impl


class SimulatedDevice:
    def __init__(self, now=time.perf_counter_ns, sleep=time.sleep, rate=1.0):
        self.now, self.sleep = now, sleep
        self.rate = rate  # of its own clock
        self.living_events = 0
        self.is_capturing = False
        self.streams = []
        self.Stream = type("Stream", (Stream,), {"card": self})
        self.Event = type("Event", (Event,), {"card": self})
        self._default = self.Stream()
        self._thread = threading.local()
        self._autograd = ThreadPoolExecutor(1)

    def install(self, replace=setattr, module=torch.cuda):
        for name in ("Stream", "Event", "current_stream", "stream", "synchronize"):
            replace(module, name, getattr(self, name))
        if module is not torch.cuda:
            return
        replace(module, "default_stream", lambda device=None: self._default)
        replace(module, "get_device_name", lambda device=None: NAME)
        replace(module, "get_device_properties", lambda device: SimpleNamespace(major=8))
        replace(module, "is_current_stream_capturing", lambda: self.is_capturing)

    def move_backward_to_thread(self, replace=setattr):
        run_backward = torch.autograd._engine_run_backward

        def run_in_thread(*args, **kwargs):
            """As for a real card, the caller waits, and the nodes run on its stream."""

            def run(stream):
                with self.stream(stream):
                    return run_backward(*args, **kwargs)

            return self._autograd.submit(run, self.current_stream()).result()

        replace(torch.autograd, "_engine_run_backward", run_in_thread)

    def current_stream(self, device=None):
        return getattr(self._thread, "stream", self._default)

    @contextmanager
    def stream(self, stream):
        outer, self._thread.stream = self.current_stream(), stream
        try:
            yield
        finally:
            self._thread.stream = outer

    def launch(self, ms):
        """Queue work on the current stream. It can start at once."""
        stream = self.current_stream()
        stream.free_ns = max(stream.free_ns, self.now()) + round(ms * MS)

    def synchronize(self, device=None):
        self.sleep(max(0, max(each.free_ns for each in self.streams) - self.now()) / 1e9)


class Stream:
    def __init__(self, priority=0):
        self.free_ns = 0
        self.card.streams.append(self)

    def wait_event(self, event):
        self.free_ns = max(self.free_ns, event.passes_ns)
        self.card.sleep(_CALL_SECONDS)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def record_event(self):
        event = self.card.Event()
        event.record(self)
        return event


class Event:
    def __init__(self, enable_timing=False):
        self.passes_ns = 0
        self._pid = os.getpid()
        self.card.living_events += 1

    def __del__(self):
        if os.getpid() != self._pid:
            os._exit(ABORTED)
        self.card.living_events -= 1

    def record(self, stream=None):
        assert not self.card.is_capturing
        self.passes_ns = max((stream or self.card.current_stream()).free_ns, self.card.now())

    def query(self):
        assert not self.card.is_capturing
        return self.passes_ns <= self.card.now()

    def elapsed_time(self, later):
        assert self.query()
        assert later.query()
        return (later.passes_ns - self.passes_ns) * self.card.rate / MS


class Layer(torch.nn.Module):
    """Its backward takes twice as long as its forward. `launch` is given the milliseconds."""

    def __init__(self, launch, ms, weight=Weight):
        super().__init__()
        self.weight = weight(torch.ones(2))
        self._launch, self._ms = launch, ms

    @torch.compiler.disable
    def forward(self, inputs):
        self._launch(self._ms)
        outputs = inputs * self.weight
        if outputs.requires_grad:
            outputs.register_hook(lambda _: self._launch(2 * self._ms))
        return outputs

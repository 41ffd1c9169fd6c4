"""torch.profiler's own trace with the phases added as annotations, for Perfetto."""

import gzip
import io
import re
import shutil

import msgspec

from trainprof.profiler.analysis.compute.traced import Traced
from trainprof.profiler.traces.phases import ANNOTATION_PREFIX

_HEAD_BYTES = 1 << 20
_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')


def render(traced: Traced) -> bytes:
    packed = io.BytesIO()
    with traced.file.open("rb") as trace, gzip.GzipFile(None, "wb", 1, packed) as output:
        head = trace.read(_HEAD_BYTES)
        begin = _EVENTS_BEGIN.search(head)
        if begin is not None:
            events = b"".join(msgspec.json.encode(event) + b"," for event in _annotations(traced))
            head = head[: begin.end()] + events + head[begin.end() :]
        output.write(head)
        shutil.copyfileobj(trace, output)
    return packed.getvalue()


def _annotations(traced: Traced) -> list[dict[str, object]]:
    """They get their own track: on the trainer's they would have to nest with its operators."""
    spans = [(f"ProfilerStep#{number}", *span) for number, span in traced.iterations.items()]
    spans += [(ANNOTATION_PREFIX + span.phase, span.start, span.end) for span in traced.phases]
    track = {"pid": traced.pid, "tid": 0}
    origin_us = traced.trace.origin_ns / 1e3
    return [
        {"ph": "M", "name": "thread_name", "args": {"name": "phases"}, **track},
        *(
            {
                "ph": "X",
                "cat": "user_annotation",
                "name": name,
                "ts": round(origin_us + start * 1e6),
                "dur": round(origin_us + end * 1e6) - round(origin_us + start * 1e6),
                **track,
            }
            for name, start, end in spans
        ),
    ]

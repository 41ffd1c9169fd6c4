import gzip
import json
import random
import subprocess
import sys

import pytest
from traces.builders import backward, call, copy, event, fetch, kernel, mark, op, update

from trainprof.profiler import traces
from trainprof.profiler.errors import ProfilerError
from trainprof.profiler.traces import decoding, files

EVENTS = [
    mark("ProfilerStep#1", 0, 20),
    fetch(0, 2),
    op("aten::to", 2, 3),
    *copy("HtoD (Pageable -> Device)", (2, 3), (2.5, 3), bytes=64),
    op("aten::linear", 3, 6),
    *kernel("volta_sgemm_64x64_nn", (4, 5), (5, 9)),
    backward(6, 9),
    update(10, 12),
    op("aten::item", 13, 15),
    call("cudaStreamSynchronize", 13, 14),
]
TEXT = json.dumps({"schemaVersion": 1, "traceEvents": EVENTS, "traceName": "x"}, indent=1).encode()


@pytest.fixture(params=[files.BLOCK_BYTES, 90], ids=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", request.param)


def analyse(trace):
    timeline = traces.split_steps(trace)
    for step in timeline.steps:
        assert [s.start for s in step.spans] + [step.end] == [step.start] + [
            s.end for s in step.spans
        ]
    return [
        timeline,
        traces.tabulate_operators(trace, timeline.spans),
        traces.tabulate_kernels(trace, timeline.spans),
        traces.tabulate_syncs(trace, timeline.spans),
        traces.attribute_idle(trace, timeline.spans),
        traces.tabulate_copies(trace),
        traces.measure_device(trace),
        traces.measure_launches(trace),
        traces.measure_precision(trace),
    ]


def one_operator(name=b"aten::mm", ts=b"1", args=b"{}"):
    text = b'{"ph": "X", "cat": "cpu_op", "name": "%s", "pid": 1, "tid": 1, "ts": %s, "dur": 2'
    return text % (name, ts) + b', "args": %s}' % args


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT, mtime=0),
        b"\xef\xbb\xbf\n" + TEXT,
        json.dumps(EVENTS).encode(),
        json.dumps({"traceEvents": EVENTS[::-1]}, sort_keys=True, separators=",:").encode(),
    ],
    ids=["gzip named .json", "byte order mark", "bare array", "compact and reordered"],
)
def test_every_form_reads_alike(read_bytes, any_blocks, content):
    assert analyse(read_bytes(content)) == analyse(read_bytes(TEXT))


def test_block_size_changes_nothing(read_bytes, monkeypatch):
    decoys = {"list": [{"name": "a"}, {"name": "b"}], "text": '},{"ph": "X"}]}'}
    events = [{**each, "args": each["args"] | decoys} for each in EVENTS]
    devices = [{"id": 1, "name": "idle"}, {"id": 0, "name": "used"}]
    document = {"distributedInfo": {"rank": 2, "world_size": 4}, "traceEvents": events}
    text = json.dumps(document | {"deviceProperties": devices}).encode()
    expected = analyse(read_bytes(text))
    for size in range(20, 600, 23):
        monkeypatch.setattr(files, "BLOCK_BYTES", size)
        trace = read_bytes(text)
        assert analyse(trace) == expected
        assert (trace.rank, trace.world_size, trace.device_name) == (2, 4, "used")


def test_what_the_file_does_not_say_is_none(make_trace):
    trace = make_trace(op("aten::mm", 0, 1), deviceProperties=[{"id": 0, "name": "unused"}])
    assert (trace.rank, trace.world_size, trace.device_name) == (None, None, None)
    assert analyse(trace)[2:] == [[], [], None, [], None, None, None]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (b"caf\xe9", "caf\ufffd"),
        (rb"C:\Users\x", r"C:\Users\x"),
        (rb"\ud83d alone, \ud83d\ude00 paired", "\\ud83d alone, \U0001f600 paired"),
        (b"two\nlines", "two lines"),
        (rb'say "hi" and \"bye\"', 'say "hi" and "bye"'),
    ],
)
def test_badly_written_names_are_mended(read_bytes, any_blocks, written, name):
    trace = read_bytes(b"[%s]" % b",".join([one_operator(), one_operator(written)] * 3))
    assert trace.names == ("aten::mm", name)
    assert len(trace.operators) == 6


@pytest.mark.parametrize("value", [b"inf", b"-nan", b"N/A", b'"\xff\\q"'])
def test_bad_arguments_are_passed_over(read_bytes, value):
    assert len(read_bytes(b"[%s]" % one_operator(args=b'{"x": %s}' % value)).operators) == 1


@pytest.mark.parametrize("whole_us", [4203669604595, 7888888888888, 1735632360123456])
def test_nanoseconds_survive(read_bytes, whole_us):
    events = [one_operator(ts=b"%d.%03d" % (whole_us, ns)) for ns in range(1, 1000)]
    trace = read_bytes(b'{"traceEvents": [%s], "baseTimeNanoseconds": 5}' % b",".join(events))
    assert trace.origin_ns == whole_us * 1000 + 1 + 5
    assert trace.operators.start_ns.tolist() == list(range(999))


def test_the_oldest_schemas(make_trace):
    trace = make_trace(
        event("Operator", "ProfilerStep#1", 0, 9, tid="1"),
        event("Operator", "aten::mm", 1, 4, tid="1"),
        event("Runtime", "cudaLaunchKernel", 2, 3, tid=1, correlation=5),
        event("Kernel", "gemm", 3, 8, tid="stream 7", pid=0, correlation=5),
        event(None, "aten::add", 5, 6, pid="CPU functions"),
    )
    rows = traces.tabulate_operators(trace)
    assert [(row.name, row.device_seconds) for row in rows] == [("aten::mm", 5), ("aten::add", 0)]


def test_unfinished_events_are_dropped(make_trace):
    trace = make_trace(op("a", 0, 1), op("b", 2, 1), op("c", 0, 1.8e10), {"ph": "X"})
    assert [row.name for row in traces.tabulate_operators(trace)] == ["a"]


@pytest.mark.parametrize(
    "text", [TEXT, gzip.compress(TEXT, mtime=0), json.dumps(EVENTS).encode()], ids=len
)
def test_every_truncation_says_cut_off(read_bytes, any_blocks, text):
    for length in [*range(2, len(text), 7), len(text) - 1]:
        with pytest.raises(ProfilerError, match="is cut off"):
            read_bytes(text[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b"PK\x03\x04", "not a JSON object"),
        (b'{"profiles": []}', 'no "traceEvents"'),
        (b"[1, 2]", "Expected `object`"),
        (b'{"traceEvents": []}', "no operators"),
        (json.dumps([event("v8", "RunTask", 0, 1)]).encode(), "no operators"),
        (b'{"loss": 1}\n{"loss": 2}\n', "not one JSON document"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (TEXT.replace(b'"aten::item",', b'"aten::item";'), "damaged.*aten::item"),
        (gzip.compress(TEXT)[:-8] + bytes(8), "damaged gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_cause(read_bytes, content, cause):
    with pytest.raises(ProfilerError, match=cause) as refusal:
        read_bytes(content)
    assert "\n" not in str(refusal.value)


def test_unreadable_paths(tmp_path):
    for path in (tmp_path, tmp_path / "missing.json"):
        with pytest.raises(ProfilerError, match="Cannot read"):
            traces.read_trace(path)


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, lambda text: gzip.compress(text) + gzip.compress(b" ")],
    ids=["plain", "gzip", "gzip whose recorded size is too small"],
)
def test_oversized_files_are_refused_before_decoding(read_bytes, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_TRACE_BYTES", len(TEXT) + 1)
    assert len(read_bytes(pack(TEXT)).operators) == 4
    monkeypatch.setattr(files, "MAX_TRACE_BYTES", len(TEXT) - 1)
    monkeypatch.setattr(files, "BLOCK_BYTES", 90)
    monkeypatch.delattr(decoding, "_decode")
    with pytest.raises(ProfilerError, match="too large"):
        read_bytes(pack(TEXT))


def test_json_without_events_is_not_held_whole(read_bytes, monkeypatch):
    monkeypatch.setattr(decoding, "_MAX_PIECE_BYTES", 1 << 20)
    with pytest.raises(ProfilerError, match="hold no event"):
        read_bytes(b"[" + b"0," * (2 << 20))


def mutate_bytes(rng):
    text = bytearray(rng.choice([TEXT, TEXT, gzip.compress(TEXT, mtime=0)]))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text))
        pieces = [rng.randbytes(1), b"", b"9" * 20, b"e999", b"-", b"\\", b'"', b"},{", b"]"]
        text[at : at + rng.randint(0, 3)] = rng.choice(pieces)
    return bytes(text)


def mutate_events(rng):
    values = [None, 0, -1, 1e300, 2**70, 3.9e15, -3.9e15, 1e15 + 0.5, "", "nan", "7", [], {}]
    events = [dict(each) for each in rng.choices(EVENTS, k=rng.randint(1, 20))]
    for each in events:
        if rng.random() < 0.5:
            each.update(ts=rng.randrange(20) * 1e6, dur=rng.randrange(6) * 1e6)
        if rng.random() < 0.1:
            each[rng.choice(list(each))] = rng.choice(values)
        if rng.random() < 0.05:
            each["args"] = {"correlation": rng.choice(values), "bytes": rng.choice(values)}
    return json.dumps(events).encode()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_events])
def test_mutations_give_a_result_or_a_profiler_error(read_bytes, any_blocks, mutate):
    refused, trials = 0, 100
    for seed in range(trials):
        try:
            analyse(read_bytes(mutate(random.Random(seed))))
        except ProfilerError:
            refused += 1
    assert 0 < refused < trials


def test_neither_torch_nor_pandas_is_imported():
    code = "import sys, trainprof.profiler.traces; print({'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

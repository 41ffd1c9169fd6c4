"""FLOPs and bytes, on traces that torch records here and on made-up ones for CUDA's operators."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from traces.builders import call, event, kernel, op, shaped

from trainprof.profiler.traces import count_work, read_trace


@pytest.fixture
def record(tmp_path):
    def run(function, *, record_shapes=True):
        activities = [torch.profiler.ProfilerActivity.CPU]
        with torch.profiler.profile(activities=activities, record_shapes=record_shapes) as profile:
            function()
        profile.export_chrome_trace(str(tmp_path / "trace.json"))
        return read_trace(tmp_path / "trace.json")

    return run


def count_flops(trace):
    """None if any part of the trace cannot be counted."""
    work = count_work(trace)
    return None if work.has_hidden_work or np.isnan(work.flops).any() else work.flops.sum()


def count_by_torch(function):
    with FlopCounterMode(display=False) as counter:
        function()
    return counter.get_total_flops()


def find_rows(trace, name):
    return np.flatnonzero(trace.match(trace.operators, f"^aten::{name}$")).tolist()


def make_transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), torch.randn(3, 32, 64)


def test_a_convolutional_net_is_counted_as_torch_counts_it(record):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 5, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 8, (3, 1), padding="same", dilation=2).requires_grad_(False),
        nn.ConvTranspose2d(8, 4, 3, stride=2, output_padding=1),
        nn.Flatten(2),
        nn.Conv1d(4, 2, 3),
        nn.AdaptiveAvgPool1d(16),
        nn.Linear(16, 5),
    )

    def train():
        model(torch.randn(2, 3, 21, 17)).sum().backward()

    assert count_flops(record(train)) == count_by_torch(train)


def test_groups_divide_the_arithmetic_in_both_passes(record):
    layer, images = nn.Conv2d(8, 8, 3, groups=4), torch.randn(2, 8, 7, 7, requires_grad=True)
    trace = record(lambda: layer(images).sum().backward())
    assert count_flops(trace) == 3 * count_by_torch(lambda: layer(images))


def test_a_transformer_is_counted_with_either_attention(record):
    model, tokens = make_transformer()

    def train():
        model(tokens).sum().backward()

    with sdpa_kernel(SDPBackend.MATH):
        expected = count_by_torch(train)
        assert count_flops(record(train)) == expected
    fused = record(train)
    assert find_rows(fused, "_scaled_dot_product_flash_attention_for_cpu_backward")
    recomputed_scores = 2 * (2 * 3 * 32 * 32 * 64)
    assert count_flops(fused) == expected + recomputed_scores


def test_the_fast_path_counts_what_the_slow_one_does(record):
    model, tokens = make_transformer()
    with sdpa_kernel(SDPBackend.MATH):
        expected = count_by_torch(lambda: model(tokens))
    with torch.no_grad():
        trace = record(lambda: model.eval()(tokens))
    assert find_rows(trace, "_transformer_encoder_layer_fwd")
    assert count_flops(trace) == expected


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_recurrent_layers_follow_the_formula(record, kind, gates):
    model = kind(5, 7, num_layers=2, bidirectional=True, batch_first=True)
    words, state = torch.randn(2, 9, 5, requires_grad=True), torch.zeros(4, 2, 7).requires_grad_()
    state = (state, state) if kind is nn.LSTM else state
    trace = record(lambda: model(words, state)[0].sum().backward())
    weights = 2 * gates * 7 * ((5 + 7) + (14 + 7))
    assert count_flops(trace) == 3 * 2 * 18 * weights


def test_autocast_is_counted_once_in_the_precision_that_ran(record):
    left, right = torch.randn(4, 8), torch.randn(8, 2)
    with torch.autocast("cpu", torch.bfloat16):
        work = count_work(record(lambda: torch.mm(left, right)))
    (row,) = np.flatnonzero(work.flops)
    assert (work.flops[row], work.moved_bytes[row]) == (128, 2 * (32 + 16 + 8))
    assert (work.precision[row], work.shapes[row]) == ("bf16", "4x8, 8x2")


def test_views_move_nothing_and_layouts_are_told(record):
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    trace = record(lambda: images.relu().transpose(0, 3).exp()[::2].sum())
    work = count_work(trace)
    assert (count_flops(trace), work.moved_bytes.sum()) == (0, 4 * (240 + 240 + 72))
    layouts = [trace.read_inputs(find_rows(trace, n)[0])[0].layout for n in ("relu", "exp", "sum")]
    assert layouts == ["channels-last", "strided", "strided"]


def test_what_cannot_be_counted_is_not_zero(record):
    dense = torch.eye(4)
    sparse = dense.to_sparse()
    bare = record(lambda: (dense @ dense).relu(), record_shapes=False)
    assert np.flatnonzero(np.isnan(count_work(bare).flops)).tolist() == find_rows(bare, "mm")
    assert count_flops(record(lambda: sparse @ dense)) is None


QUERY, KEY = (2, 4, 10, 8), (2, 2, 6, 8)
WEIGHTS = [(28, 5), (28, 7), (28,), (28,)]


@pytest.mark.parametrize(
    ("name", "inputs", "flops"),
    [
        ("aten::_scaled_dot_product_cudnn_attention", [QUERY, KEY, KEY], 4 * 480 * 8),
        ("aten::_efficient_attention_backward", [(2, 10, 4, 8)] * 2 + [(2, 6, 4, 8)] * 2, 38400),
        ("aten::_flash_attention_forward", [(20, 4, 8)] * 3, None),
        ("aten::_cudnn_rnn", [(9, 2, 5), WEIGHTS], 2 * 18 * 336),
        ("aten::_cudnn_rnn_backward", [(9, 2, 5), WEIGHTS, [True] * 4], 4 * 18 * 336),
        ("aten::addmv", [(3,), (3, 5), (5,)], 30),
        ("mkldnn::_linear_pointwise", [(2, 3, 5), (7, 5), (7,)], 420),
        (
            "mkldnn::_convolution_pointwise",
            [(1, 2, 5, 5), (4, 2, 3, 3), None, [0, 0], [2, 2], [1, 1], 1],
            2 * 16 * 18,
        ),
        ("aten::convolution", [(1, 2, 5, 5), (4, 2, 3, 3), *[None] * 7], None),
        ("aten::mm", ["odd"], None),
        ("flash_attn::_flash_attn_varlen_forward", [QUERY], None),
        ("triton_tem_fused_mm_0", [(4, 4)], None),
        ("triton_poi_fused_convolution_0", [(4, 4)], 0),
        ("aten::upsample_linear1d", [(1, 4, 4)], 0),
        ("aten::_use_cudnn_rnn_flatten_weight", [], 0),
    ],
)
def test_operators_of_other_devices_and_compilers(make_trace, name, inputs, flops):
    assert count_flops(make_trace(shaped(name, 0, 1, *inputs))) == flops


def test_inputs_of_an_unknown_form_are_not_counted(make_trace):
    trace = make_trace(event("cpu_op", "aten::mm", 0, 1, **{"Input Dims": {"a": 1}}))
    assert (trace.read_inputs(0), count_flops(trace)) == (None, None)


def test_kernels_that_no_formula_explains_are_unknown(make_trace):
    assert count_flops(make_trace(call("cudaGraphLaunch", 0, 1))) is None
    trace = make_trace(op("Mine", 0, 1), *kernel("volta_sgemm_128x64", (0, 1), (1, 2)))
    assert np.isnan(count_work(trace).flops).tolist() == [True]


def test_a_product_owns_what_it_calls_and_its_kernel_tells_tf32(make_trace):
    trace = make_trace(
        shaped("aten::mm", 0, 4, (2, 2), (2, 2)),
        op("aten::copy_", 1, 2),
        *kernel("copy", (1, 2), (2, 3)),
        *kernel("gemm_tf32", (3, 4), (4, 9)),
    )
    work = count_work(trace)
    assert trace.launchers.tolist() == [1, 0]
    assert work.owner.tolist() == [0, 0]
    assert work.precision[0] == "tf32"

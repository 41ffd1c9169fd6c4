import numpy as np
import pytest
from traces.builders import call, copy, event, kernel, op

from trainprof.profiler import traces
from trainprof.profiler.traces.device_activity import DeviceIdle, DeviceTime
from trainprof.profiler.traces.precision import Precision
from trainprof.profiler.traces.runtime import Copies, Launches, Sync


def test_overlapping_work_counts_once_and_annotations_not_at_all(make_trace):
    trace = make_trace(
        *kernel("gemm", (0, 1), (2, 6)),
        *kernel("ncclKernel_AllReduce", (0, 1), (4, 9), stream=8),
        *copy("HtoD (Pinned -> Device)", (0, 1), (8, 10)),
        *kernel("Memset (Device)", (0, 1), (13, 14), cat="gpu_memset"),
        event("gpu_user_annotation", "ProfilerStep#1", 0, 20, pid=0, tid=7),
        event("cuda_sync", "Stream Sync", 10, 13, pid=0, tid=7),
    )
    assert traces.measure_device(trace) == DeviceTime(9, span_seconds=12, communication_seconds=5)
    assert traces.find_exposed(trace).seconds == 3


def test_idle_time_goes_to_the_phase_that_caused_it(make_trace):
    trace = make_trace(
        *kernel("hides 3 s of loading", (0, 1), (1, 5)),
        *kernel("starts 2 s after its launch, while the host logs", (10, 11), (13, 14)),
    )
    spans = [(0, 2, "compute"), (2, 9, "data"), (9, 11, "compute"), (11, 20, "logging")]
    assert traces.attribute_idle(trace, spans) == DeviceIdle(
        idle_seconds=15,
        seconds_by_phase={"compute": 5, "data": 4, "logging": 6},
        hidden_loader_seconds=3,
    )
    assert traces.attribute_idle(trace, [(0, 20, "compute")]).hidden_loader_seconds is None
    assert traces.attribute_idle(trace) is None


def test_syncs_name_the_users_operator(make_trace):
    trace = make_trace(
        *kernel("gemm", (0, 1), (1, 7)),
        op("aten::item", 2, 10),
        op("aten::_local_scalar_dense", 2, 10),
        *copy("DtoH (Device -> Pageable)", (3, 8), (7, 8)),
        call("cudaStreamSynchronize", 8, 9),
        call("cudaEventSynchronize", 0, 9, tid=5),
        call("cudaDeviceSynchronize", 11, 12),
        *copy("DtoH (Device -> Pinned)", (13, 14), (14, 15)),
        call("cudaDeviceSynchronize", 20, 21),
    )
    assert traces.tabulate_syncs(trace, [(0, 10, "logging"), (10, 20, "other")]) == [
        Sync("aten::item", "logging", 1, idle_after_seconds=4),
        Sync(None, "other", 1, idle_after_seconds=2),
    ]


def test_each_kernel_of_a_graph_is_counted(make_trace):
    launch, first = kernel("a", (0, 2), (2, 3), api="cudaGraphLaunch")
    trace = make_trace(launch, first, first | {"ts": 3e6}, *kernel("b", (3, 6), (6, 11)))
    assert traces.measure_launches(trace) == Launches(kernels=3, median_kernel_seconds=1)
    assert traces.measure_launches(make_trace(first)) == Launches(1, 1)


def test_copies_to_the_device_by_kind_of_memory(make_trace):
    trace = make_trace(
        *copy("HtoD (Pageable -> Device)", (0, 3), (1, 3)),
        *copy("HtoD (Pageable -> Device)", (3, 6), (4, 6)),
        *copy("HtoD (Pinned -> Device)", (6, 7), (7, 9)),
        *copy("HtoD (Host -> Device)", (9, 10), (10, 11)),
        *copy("DtoH (Device -> Pageable)", (11, 12), (12, 13)),
    )
    assert traces.tabulate_copies(trace) == [
        Copies("pageable", 2, device_seconds=4, host_seconds=6),
        Copies("pinned", 1, device_seconds=2, host_seconds=1),
        Copies(None, 1, device_seconds=1, host_seconds=1),
    ]


@pytest.mark.parametrize(
    ("name", "seconds"),
    [
        ("volta_sgemm_64x64_nt", (1, 0, 0)),
        ("volta_scudnn_128x64_relu_small_nn_v1", (1, 0, 0)),
        ("void cudnn::detail::dgrad_engine<float, 512>", (1, 0, 0)),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n", (1, 0, 0)),
        ("Cijk_Alik_Bljk_SB_Bias_MT64x16x32", (1, 0, 0)),
        ("cutlass_80_tensorop_s1688gemm_64x64_32x4_nn_align1", (0, 1, 0)),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", (0, 1, 0)),
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n", (0, 0, 1)),
        ("turing_fp16_s1688gemm_fp16_128x128_ldg8_f2f_nn", (0, 0, 1)),
        ("Cijk_Alik_Bljk_BBS_BH_MT64x16x32", (0, 0, 1)),
        ("void fbgemm_gpu::permute_kernel<float>", None),
        ("void at::native::vectorized_elementwise_kernel<float>", None),
        ("void cudnn::bn_bw_1C11_kernel_new<float>", None),
    ],
)
def test_precision_is_read_from_kernel_names(make_trace, name, seconds):
    trace = make_trace(*kernel(name, (0, 1), (1, 2)), *kernel("relu", (1, 2), (2, 5)))
    expected = seconds and Precision(*seconds)
    assert traces.measure_precision(trace) == expected


def test_a_lag_lasts_until_all_earlier_launches_are_done_on_every_stream(make_trace):
    trace = make_trace(
        op("aten::mm", 0, 4),
        # Launched before the trace. It holds things up only until later work starts.
        event("kernel", "earlier", 0, 30, tid=9, pid=0, correlation=0),
        *kernel("long", (1, 2), (3, 10)),
        *kernel("short", (2, 3), (4, 5), stream=8),
        event("kernel", "unlinked", 11, 14, tid=7, pid=0),
    )
    lags_ns = traces.measure_lags(trace, np.array([0, 2, 4, 11, 12, 15]) * 10**9)
    assert (lags_ns / 1e9).tolist() == [3, 8, 6, 0, 2, 0]


def test_kernels_that_overlap_count_once_for_their_precision(make_trace):
    trace = make_trace(*kernel("sgemm", (0, 1), (1, 5)), *kernel("sgemm", (0, 1), (2, 6), stream=8))
    assert traces.measure_precision(trace).fp32_seconds == 5

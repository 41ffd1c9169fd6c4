"""Convolutions may be faster if cuDNN times its algorithms and keeps the best for each shape."""

from ...store.facts import TorchSettings
from ..common.case import Case
from ..common.loop import insert_before_training
from ..fix import Change, Fix


def experiment(case: Case) -> Change | None:
    settings = case.fact("settings", TorchSettings)
    if not case.is_on_cuda or not case.has_convolutions or not settings or settings.cudnn_benchmark:
        return None
    varies = len({tuple(shape[1:]) for _, shape, _ in case.input_shapes}) > 1
    return Change(
        title="cuDNN autotuning",
        edit=insert_before_training(case, "torch.backends.cudnn.benchmark = True"),
        trade_off="Two runs may choose different algorithms, and then differ in the last digits.",
        skip_reason="Shapes vary, and cuDNN would tune itself again for each." if varies else None,
    )


FIX = Fix("cudnn-benchmark", "cuDNN autotuning", "compute", experiment=experiment)

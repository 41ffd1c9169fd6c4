"""`nn.DataParallel` drives every GPU from one process."""

from collections.abc import Iterator

from ...inside import protocol
from ..common.case import Case
from ..fix import Change, Fix


def detect(case: Case) -> Iterator[Change]:
    sites = case.sites.values()
    site = next((s for s in sites if (s.kind, s.name) == (protocol.FORWARD, "DataParallel")), None)
    if site is None or not case.is_on_device:
        return
    made = case.calls_of("DataParallel")
    yield Change(
        title="nn.DataParallel drives all the GPUs from one process",
        place=made[0].frame if made else case.user_frame(case.stack_at_site(site.code)),
        evidence="It copies the model to each GPU at every forward, and its threads share the GIL.",
        action="Use DistributedDataParallel, with one process for each GPU.",
        snippet='torch.distributed.init_process_group("nccl")\n'
        'gpu = int(os.environ["LOCAL_RANK"])\n'
        "model = torch.nn.parallel.DistributedDataParallel(model.to(gpu), device_ids=[gpu])\n"
        "# Give the loader a DistributedSampler, and start: torchrun --nproc-per-node gpu train.py",
        trade_off="The batch size then counts for each GPU, and only one rank should save and log.",
        affected_share=case.share("compute"),
    )


FIX = Fix("data-parallel", "one process for each GPU", "compute", detect, alters_numbers=True)

"""The published peak rates of GPUs."""

import re

import msgspec

_V100 = "NVIDIA V100 Tensor Core GPU datasheet"
_A100 = "NVIDIA A100 Tensor Core GPU datasheet"
_H100 = "NVIDIA H100 Tensor Core GPU Architecture whitepaper"
_AMPERE = "NVIDIA Ampere GA102 GPU Architecture whitepaper"
_ADA = "NVIDIA Ada GPU Architecture whitepaper"
_BLACKWELL = "NVIDIA RTX Blackwell GPU Architecture whitepaper"
_MI200 = "AMD Instinct MI200 series datasheet"

# A pattern for the name that the driver gives; TFLOP/s in fp32, tf32, fp16 and bf16; GB/s; source.
# Rates are dense, and accumulate in fp32 as torch does. Makers often quote two or four times these.
# The first row that matches wins.
_CARDS: tuple[tuple[str, float, float | None, float, float | None, int, str], ...] = (
    (r"V100S", 16.4, None, 130, None, 1134, _V100),
    (r"V100-PCIE", 14, None, 112, None, 900, _V100),
    (r"V100-(SXM2|DGXS)", 15.7, None, 125, None, 900, _V100),
    (r"T4", 8.1, None, 65, None, 320, "NVIDIA Turing GPU Architecture whitepaper"),
    (r"A100.80GB.PCIe", 19.5, 156, 312, 312, 1935, _A100),
    (r"A100.*(80GB|PG509-210)", 19.5, 156, 312, 312, 2039, _A100),
    (r"A100", 19.5, 156, 312, 312, 1555, _A100),
    (r"A10", 31.2, 62.5, 125, 125, 600, "NVIDIA A10 datasheet"),
    (r"A40", 37.4, 74.8, 149.7, 149.7, 696, _AMPERE),
    (r"RTX A6000", 38.7, 77.4, 154.8, 154.8, 768, _AMPERE),
    (r"L4", 30.3, 60, 121, 121, 300, _ADA),
    (r"L40", 90.5, 90.5, 181, 181, 864, _ADA),
    (r"L40S", 91.6, 183, 362, 362, 864, "NVIDIA L40S datasheet"),
    (r"H100 PCIe", 51.2, 378, 756, 756, 2000, _H100),
    (r"H100 (80GB HBM3|SXM\d?)", 66.9, 494.7, 989.4, 989.4, 3350, _H100),
    (r"H200$", 67, 494.5, 989.5, 989.5, 4800, "NVIDIA H200 Tensor Core GPU datasheet"),
    (r"B200", 75, 1125, 2250, 2250, 7700, "NVIDIA Blackwell datasheet, HGX B200"),
    (r"RTX 3060$", 12.7, 12.7, 25.5, 25.5, 360, f"3584 cores at 1.78 GHz, by the {_AMPERE}"),
    (r"RTX 3070$", 20.3, 20.3, 40.6, 40.6, 448, _AMPERE),
    (r"RTX 3080$", 29.8, 29.8, 59.5, 59.5, 760, _AMPERE),
    (r"RTX 3090$", 35.6, 35.6, 71, 71, 936, _AMPERE),
    (r"RTX 4080$", 48.7, 48.7, 97.5, 97.5, 717, _ADA),
    (r"RTX 4090$", 82.6, 82.6, 165.2, 165.2, 1008, _ADA),
    (r"RTX 5080$", 56.3, 56.3, 112.6, 112.6, 960, _BLACKWELL),
    (r"RTX 5090$", 104.8, 104.8, 209.5, 209.5, 1792, _BLACKWELL),
    (r"MI210", 45.3, None, 181, 181, 1638, "AMD Instinct MI210 brochure"),
    # Torch sees each of these cards' two dies as a device, so a row is half a card.
    (r"MI250X", 47.9, None, 191.5, 191.5, 1638, _MI200),
    (r"MI250", 45.3, None, 181, 181, 1638, _MI200),
    (r"MI300A", 122.6, 490.3, 980.6, 980.6, 5300, "AMD Instinct MI300A data sheet"),
    (r"MI300X", 163.4, 653.7, 1307.4, 1307.4, 5300, "AMD Instinct MI300X data sheet"),
)


class Peaks(msgspec.Struct, frozen=True):
    flops_per_second: dict[str, float]  # For fp32 and fp16, and tf32 and bf16 if it has them.
    bytes_per_second: float
    source: str


def find_peaks(device_name: str | None) -> Peaks | None:
    """None for a card that is not in the table, or a MIG slice of one."""
    if not device_name or "MIG" in device_name:
        return None
    for pattern, fp32, tf32, fp16, bf16, gigabytes, source in _CARDS:
        if re.search(rf"\b{pattern}\b", device_name):
            rates = {"fp32": fp32, "tf32": tf32, "fp16": fp16, "bf16": bf16}
            flops = {name: rate * 1e12 for name, rate in rates.items() if rate}
            return Peaks(flops, gigabytes * 1e9, source)
    return None

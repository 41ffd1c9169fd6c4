"""Time `prepare` against a serial Pillow loop that writes the same files.

    python benchmarks/prepare_speed.py FLOWERS

It runs on the given folder and on generated 12-megapixel photos, in both modes. The two take turns
within this process, so Python's start counts for neither, and both read from the page cache.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image

from trainprof.trainer import prepare
from trainprof.trainer.data.synthetic import generate_photos

TARGET = 1.6


def resize_serially(data, *, output, size, lossless):
    for path in sorted(data.rglob("*.jpg")):
        target = output / path.relative_to(data)
        target.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
        if lossless:
            image.save(target.with_suffix(".png"), compress_level=1)
        else:
            image.save(target, quality=95, subsampling=0)


def time_once(function, data, **options):
    with tempfile.TemporaryDirectory() as output:
        start = time.perf_counter()
        function(data, output=Path(output), **options)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder with .jpg files")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        photos = generate_photos(scratch, images_per_class=4, width=4000, height=3000)
        for name, data in ((args.data.name, args.data), ("12-megapixel photos", photos)):
            for lossless in (False, True):
                options = {"size": args.size, "lossless": lossless}
                pairs = [
                    [
                        time_once(function, data, **options)
                        for function in (resize_serially, prepare)
                    ]
                    for _ in range(args.repeats)
                ]
                ratios = [serial / parallel for serial, parallel in pairs]
                serial, parallel = map(statistics.median, zip(*pairs, strict=True))
                missed |= statistics.median(ratios) < TARGET
                print(
                    f"{name}, {'lossless' if lossless else 'default'}: serial {serial:.2f} s, "
                    f"prepare {parallel:.2f} s; median {statistics.median(ratios):.2f}x "
                    f"({min(ratios):.2f} to {max(ratios):.2f})",
                    flush=True,
                )
    raise SystemExit(f"Under the target of {TARGET}x." if missed else 0)


if __name__ == "__main__":
    main()

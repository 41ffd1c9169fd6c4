"""Check that the trainer learns: flower photos by fine-tuning, and a generated regression.

    python benchmarks/trainer_accuracy.py flowers FLOWERS
    python benchmarks/trainer_accuracy.py regression

Each figure is the last iteration's, not the best one's.
"""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

from trainprof.trainer import TrainConfig, train

ACCURACY_TARGET = 0.8
RMSE_SHARE_TARGET = 0.33  # Of the targets' spread, which is the error of always guessing the mean.
RECIPE = {"optimizer": "adamw", "schedule": "cosine", "verbose": False, "checkpoint": False}


def fine_tune(data, size, seed):
    config = TrainConfig(
        data,
        weights="timm/resnet18.a1_in1k",
        freeze=True,
        size=size,
        epochs=3,
        learning_rate=0.01,
        validate_every=1000,  # Only at the end.
        seed=seed,
        **RECIPE,
    )
    accuracy = train(config).history[-1].validation_accuracy
    print(f"seed {seed}: validation accuracy {accuracy:.1%}", flush=True)
    return accuracy > ACCURACY_TARGET


def learn_radius(seed):
    """Predict the radius of a disc of any colour and place, from random weights."""
    chance = random.Random(seed)
    radii = [chance.uniform(5, 20) for _ in range(500)]
    with tempfile.TemporaryDirectory() as scratch:
        for number, radius in enumerate(radii):
            image = Image.new("RGB", (64, 64), tuple(chance.choices(range(80), k=3)))
            x, y = chance.uniform(26, 38), chance.uniform(26, 38)
            colour = tuple(chance.choices(range(120, 256), k=3))
            ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), colour)
            image.save(Path(scratch, f"{number}.png"))
        sheet = Path(scratch, "discs.csv")
        sheet.write_text("image,radius\n" + "".join(f"{n}.png,{r}\n" for n, r in enumerate(radii)))
        config = TrainConfig(sheet, size=32, epochs=8, learning_rate=0.001, seed=seed, **RECIPE)
        rmse = train(config).history[-1].validation_rmse
    spread = statistics.pstdev(radii)
    print(f"seed {seed}: validation RMSE {rmse:.2f} px, against {spread:.2f} px", flush=True)
    return rmse < RMSE_SHARE_TARGET * spread


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["flowers", "regression"])
    parser.add_argument("data", type=Path, nargs="?", help="with train/ and val/ folders")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--size", type=int, default=224, help="for the flowers")
    args = parser.parse_args()
    if args.task == "flowers" and args.data is None:
        parser.error("give the folder of the flower photos")
    passed = [
        fine_tune(args.data, args.size, seed) if args.task == "flowers" else learn_radius(seed)
        for seed in args.seeds
    ]
    raise SystemExit(0 if all(passed) else "Short of the target.")


if __name__ == "__main__":
    main()

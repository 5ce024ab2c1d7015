"""Finds the objects in a photograph with a pretrained DETR, and saves the picture with its boxes.

The first run downloads the weights, 167 MB, from Hugging Face.
"""

import argparse
from pathlib import Path

import detr
import detr_loss
import jax
import jax.numpy as jnp
import nuclei
import numpy as np
import optax
from flax import nnx
from PIL import Image, ImageDraw, ImageFont, ImageOps
from tqdm import tqdm

import jax_roipool as ops

SHORT_SIDE, LONGEST_SIDE = 800, 1333  # as the model was trained
COLOURS = "gold", "springgreen", "deepskyblue", "hotpink", "orange", "white", "violet"
TILES_IN_A_BATCH = 2
CROP = 128  # of the micrograph, for fine-tuning


def as_bytes(values: np.ndarray) -> np.ndarray:
    """A file does not say which range its values use, so the brightest value becomes white."""
    finite = values[np.isfinite(values)]
    black, white = finite.min(initial=0), finite.max(initial=0)
    shares = (np.nan_to_num(values, nan=black).clip(black, white) - black) / (white - black or 1)
    return np.uint8(np.round(255 * shares))


def open_photo(path: Path) -> Image.Image:
    """Opens the photograph upright, and in RGB."""
    photo = ImageOps.exif_transpose(Image.open(path))
    if photo.mode[0] in "IF":  # wider than a byte, which converting would clip at 255
        photo = Image.fromarray(as_bytes(np.asarray(photo, np.float64)))
    white = Image.new("RGBA", photo.size, "white")
    return Image.alpha_composite(white, photo.convert("RGBA")).convert("RGB")


def as_input(photo: Image.Image) -> np.ndarray:
    scale = min(SHORT_SIDE / min(photo.size), LONGEST_SIDE / max(photo.size))
    size = [max(round(scale * side), 1) for side in photo.size]
    return np.asarray(photo.resize(size, Image.Resampling.BILINEAR), np.float32) / 255


@nnx.jit
def detect(
    model: detr.Detr, images: jax.Array, size: jax.Array, threshold: float
) -> ops.Detections:
    """The boxes are scaled to `size`, the width and height of the photograph or tile."""
    logits, boxes = (x[-1] for x in model.transformer(model.backbone(images)))
    boxes = ops.convert_boxes(boxes, "cxcywh", "xyxy") * jnp.tile(size, 2)
    scores = jax.nn.softmax(logits)[..., :-1]
    # DETR needs no suppression. No IoU is above 1, so NMS only picks the classes and sorts.
    options = {"size": detr.QUERIES, "score_threshold": threshold, "best_class_only": True}
    return ops.multiclass_nms(ops.clip_boxes(boxes, size[::-1]), scores, 1.0, **options)


def detect_in_tiles(
    model: detr.Detr, photo: Image.Image, side: int, threshold: float
) -> ops.Detections:
    """Only a batch of tiles is cut and enlarged at a time."""
    tiles = ops.grid_tiles((photo.height, photo.width), side, side // 4)
    size, batches = np.float32(tiles[0, 2:]), []
    with tqdm(total=len(tiles), unit="tile") as progress:
        for first in range(0, len(tiles), TILES_IN_A_BATCH):
            images = [as_input(photo.crop(x)) for x in tiles[first:][:TILES_IN_A_BATCH].tolist()]
            # The last batch is filled up with copies, so that it needs no program of its own.
            filled = np.stack(images + images[:1] * (TILES_IN_A_BATCH - len(images)))
            found = jax.device_get(detect(model, filled, size, threshold))
            batches.append([x[: len(images)] for x in found[:3]])
            progress.update(len(images))
    boxes, scores, classes = map(np.concatenate, zip(*batches, strict=True))
    return ops.merge_tiles(boxes, scores, classes, tiles, 0.5)


def draw(photo: Image.Image, boxes: np.ndarray, captions: list[str], scale: int) -> None:
    """Lines and letters suit a picture of `scale` pixels."""
    pen, unit = ImageDraw.Draw(photo), max(scale // 250, 1)
    font = ImageFont.load_default(8 * unit)
    for i, (box, caption) in enumerate(zip(boxes.tolist(), captions, strict=True)):
        colour, corner = COLOURS[i % len(COLOURS)], (box[0] + unit, box[1])
        pen.rectangle(box, outline=colour, width=unit)
        pen.rectangle(pen.textbbox(corner, caption, font), colour, colour, unit)
        pen.text(corner, caption, "black", font)


def report(
    model: detr.Detr, names: list[str], photo: Image.Image, threshold: float, tile: int | None
) -> None:
    """Prints the detections, and draws them on the photograph."""
    if tile:
        found = detect_in_tiles(model, photo, tile, threshold)
    else:
        found = detect(model, as_input(photo)[None], np.float32(photo.size), threshold)
    found = jax.device_get(found)
    boxes, scores, classes = (x[found.valid] for x in found[:3])
    captions = [f"{names[label]} {score:.2f}" for label, score in zip(classes, scores, strict=True)]
    for caption, box in zip(captions, boxes, strict=True):
        print(f"{caption} at ({', '.join(f'{x:.0f}' for x in box)})")
    if not captions:
        print(f"Nothing scores above {threshold}. Try a lower --threshold.")
    draw(photo, boxes, captions, min(max(photo.size), 2 * tile) if tile else max(photo.size))


def nuclei_tiles() -> tuple[np.ndarray, detr_loss.Truth]:
    """Four tiles of the micrograph, enlarged. A nucleus has class 0, which COCO does not use."""
    images, labels = (np.split(x[:CROP], 4, axis=1) for x in nuclei.load())
    boxes = [nuclei.boxes_around(tile) / CROP for tile in labels]
    counts = np.array([len(of_tile) for of_tile in boxes])
    valid = np.arange(counts.max()) < counts[:, None]
    padded = np.zeros((*valid.shape, 4), np.float32)
    padded[valid] = ops.convert_boxes(np.concatenate(boxes), "xyxy", "cxcywh")
    images = np.sqrt(images).repeat(2, 1).repeat(2, 2).repeat(3, 3)
    return images, detr_loss.Truth(padded, np.zeros(valid.shape, np.int32), valid)


def fine_tune(model: detr.Detr, steps: int) -> None:
    images, truth = nuclei_tiles()
    features = nnx.jit(detr.ResNet50.__call__)(model.backbone, images)  # frozen, so run once
    rule = optax.chain(optax.clip_by_global_norm(0.1), optax.adamw(1e-4))
    optimiser = nnx.Optimizer(model.transformer, rule, wrt=nnx.Param)

    @nnx.jit
    def step(transformer: detr.Transformer, optimiser: nnx.Optimizer) -> jax.Array:
        loss, gradients = nnx.value_and_grad(lambda x: detr_loss.loss(*x(features), truth))(
            transformer
        )
        optimiser.update(transformer, gradients)
        return loss

    for index in range(steps):
        print(f"step {index + 1}: loss {step(model.transformer, optimiser):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=nuclei.DATA / "coffee.png")
    parser.add_argument("--threshold", type=float, default=0.8, help="the lowest score to show")
    parser.add_argument("--out", type=Path, help="default: IMAGE's name with _detections.png, here")
    parser.add_argument(
        "--tile",
        type=int,
        metavar="SIZE",
        help="for a large picture: detect in tiles of SIZE pixels",
    )
    parser.add_argument("--fine-tune", action="store_true", help="instead, train on cell nuclei")
    parser.add_argument("--steps", type=int, default=20, help="of fine-tuning")
    arguments = parser.parse_args()
    if arguments.tile is not None and not 32 <= arguments.tile <= 100_000:
        parser.error("--tile must be from 32 to 100,000 pixels")
    try:
        photo = open_photo(arguments.image)
    except (OSError, Image.DecompressionBombError) as error:
        parser.error(f"cannot read {arguments.image}: {error}")
    try:
        model, names = detr.load_pretrained()
    except detr.DownloadError as error:
        parser.exit(1, f"{error}\n")
    if arguments.fine_tune:
        fine_tune(model, arguments.steps)
        return
    report(model, names, photo, arguments.threshold, arguments.tile)
    out = arguments.out or Path(f"{arguments.image.stem}_detections.png")
    out.parent.mkdir(parents=True, exist_ok=True)
    photo.save(out, "PNG")
    print(f"saved {out}")


if __name__ == "__main__":
    main()

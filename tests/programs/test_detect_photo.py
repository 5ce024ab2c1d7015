"""The pretrained DETR, against what transformers gave."""

import importlib
import os
import re

import jax
import numpy as np
import pytest

from support import ROOT, golden, needs_cpu_kernels, run_python

pytestmark = [needs_cpu_kernels, pytest.mark.extras]

PEER = golden("detr_transformers")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    # Flax and Optax are not written for JAX's strict modes.
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield importlib.import_module("detect_photo")


@pytest.fixture
def _weights(example, monkeypatch):
    """The tests download nothing. `.ci/run` does, and then insists that these run."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    try:
        example.detr.fetch("model.safetensors")
    except OSError:
        if os.environ.get("REQUIRE_WEIGHTS"):
            raise
        pytest.skip("needs DETR's weights, which examples/detect_photo.py downloads once")


def test_the_matcher_and_the_loss_equal_transformers(example):
    case, module = PEER["training"], example.detr_loss
    truth = module.Truth(case["truth"], case["labels"], np.arange(12) < case["counts"][:, None])
    arguments = case["logits"][None], case["boxes"][None], truth
    np.testing.assert_array_equal(jax.jit(module.match)(*arguments).indices[0], case["indices"])
    np.testing.assert_allclose(jax.jit(module.loss)(*arguments), case["loss"], rtol=1e-5)


def test_the_loss_of_boxes_that_are_not_finite_is_nan(example):
    case, module = PEER["training"], example.detr_loss
    truth = module.Truth(case["truth"], case["labels"], np.arange(12) < case["counts"][:, None])
    assert np.isnan(jax.jit(module.loss)(case["logits"][None], np.nan * case["boxes"][None], truth))


@pytest.mark.parametrize(
    ("dtype", "white"), [("u2", 4095), ("i4", 1020), ("i4", 2**31 - 1), ("f4", 1)]
)
def test_tiffs_of_more_than_a_byte(example, tmp_path, dtype, white):
    grey = np.uint8([[0, 51, 102], [153, 204, 255]])
    example.Image.fromarray((grey / 255 * white).astype(dtype)).save(tmp_path / "photo.tif")
    np.testing.assert_array_equal(example.open_photo(tmp_path / "photo.tif"), np.dstack([grey] * 3))


def test_a_download_that_breaks_off_ends_in_one_line(example, monkeypatch, capsys):
    def break_off(*_, **__):
        raise RuntimeError("peer closed\nconnection")

    monkeypatch.setattr(example.detr, "hf_hub_download", break_off)
    monkeypatch.setattr("sys.argv", ["detect_photo.py"])
    with pytest.raises(SystemExit, match="1"):
        example.main()
    [line] = capsys.readouterr().err.splitlines()
    assert re.match("Cannot fetch model.safetensors.*peer closed connection", line)


@pytest.mark.parametrize("form", ["turned", "grey", "16 bits", "palette", "CMYK", "alpha"])
def test_photographs_as_cameras_save_them(example, tmp_path, form):
    grey = np.uint8([[0, 51, 102], [153, 204, 255]])
    image, options = example.Image.fromarray(grey), {"format": "PNG"}
    if form == "turned":
        options["exif"] = image.getexif()
        options["exif"][0x0112] = 6  # to be turned clockwise
        image = image.rotate(90, expand=True)
    elif form == "16 bits":
        image = example.Image.fromarray(257 * grey.astype(np.uint16))
    elif form == "alpha":
        image = example.Image.fromarray(np.stack([0 * grey, 255 - grey], -1))
    elif form != "grey":
        image = image.convert({"palette": "P"}.get(form, form))
        options = {"format": "TIFF"}
    image.save(tmp_path / "photo", **options)
    photo = example.open_photo(tmp_path / "photo")
    np.testing.assert_array_equal(photo, np.dstack([grey] * 3))
    assert example.as_input(photo).shape == (800, 1200, 3)


def test_tiles_go_in_batches_of_one_shape_and_an_object_on_a_seam_is_found_once(
    example, monkeypatch
):
    shapes = []

    def find_the_white_patch(_, images, size, threshold):
        shapes.append(images.shape)
        lines = [(images[..., 0] > 0.5).any(axis) for axis in (1, 2)]
        low, high = (np.stack([x[:, ::step].argmax(1) for x in lines], 1) for step in (1, -1))
        boxes = np.concatenate([low, 800 - high], 1)[:, None] / 800 * np.tile(size, 2)
        return (
            boxes,
            np.where(lines[0].any(1), 1, -np.inf)[:, None],
            np.zeros((len(images), 1), int),
        )

    monkeypatch.setattr(example, "detect", find_the_white_patch)
    photo = example.Image.new("RGB", (250, 250))
    photo.paste("white", (60, 70, 120, 110))
    found = jax.device_get(example.detect_in_tiles(None, photo, 100, 0.5))
    assert shapes == [(2, 800, 800, 3)] * 5
    np.testing.assert_allclose(found.boxes[found.valid], [[60, 70, 120, 110]], atol=0.2)


@pytest.mark.long
def test_the_model_exports_with_a_symbolic_batch(example):
    model = example.nnx.eval_shape(lambda: example.detr.Detr(example.nnx.Rngs(0)))
    graph, state = example.nnx.split(model)

    @jax.jit
    def serve(state, images):
        return example.detect(example.nnx.merge(graph, state), images, np.float32([96, 64]), 0.5)

    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 64, 96, 3"), np.float32)
    exported = jax.export.export(serve, disabled_checks=example.ops.export_checks())(state, images)
    three = jax.eval_shape(exported.call, state, images.update(shape=(3, 64, 96, 3)))
    assert three.boxes.shape == (3, 100, 4)


@pytest.mark.weights
@pytest.mark.long
@pytest.mark.usefixtures("_weights")
def test_the_detections_equal_transformers(example):
    case, photo = PEER["coffee"], example.open_photo(ROOT / "examples/data/coffee.png")
    model, _ = example.detr.load_pretrained()
    found = example.detect(model, example.as_input(photo)[None], np.float32(photo.size), 0.01)
    boxes, scores, classes = (x[found.valid] for x in found[:3])
    order = np.argsort(-case["scores"])
    np.testing.assert_array_equal(classes, case["labels"][order])
    np.testing.assert_allclose(scores, case["scores"][order], atol=1e-4)
    np.testing.assert_allclose(boxes, case["boxes"][order].clip(0, photo.size * 2), atol=0.01)


@pytest.mark.weights
@pytest.mark.exhaustive
@pytest.mark.process
@pytest.mark.usefixtures("_weights")
def test_the_program_prints_and_draws_what_it_finds(tmp_path):
    output = run_python("examples/detect_photo.py", "--out", tmp_path / "found.png")
    assert re.findall(r"^(.+) \d\.\d\d at", output, re.MULTILINE) == [
        "cup",
        "dining table",
        "spoon",
    ]
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.weights
@pytest.mark.exhaustive
@pytest.mark.process
@pytest.mark.usefixtures("_weights")
def test_fine_tuning_lowers_the_loss():
    output = run_python("examples/detect_photo.py", "--fine-tune", "--steps", 8)
    losses = [float(x) for x in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 8
    assert losses[-1] < 0.7 * losses[0]

"""DETR with a ResNet-50 (Carion et al. 2020) in Flax, and its weights from Hugging Face.

The attributes have the names of the checkpoint's arrays, so that one loop loads them all.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPOSITORY = "facebook/detr-resnet-50"  # Apache-2.0, 167 MB
REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
WIDTH, HEADS, HIDDEN, LAYERS, QUERIES = 256, 8, 2048, 6, 100
CLASSES = 91  # and one more for "no object"


def conv(inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> nnx.Conv:
    return nnx.Conv(
        inputs, outputs, (side, side), stride, padding=side // 2, use_bias=False, rngs=rngs
    )


def frozen_norm(channels: int, rngs: nnx.Rngs) -> nnx.BatchNorm:
    return nnx.BatchNorm(channels, use_running_average=True, rngs=rngs)


def layer_norm(rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(WIDTH, epsilon=1e-5, rngs=rngs)


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, rngs: nnx.Rngs) -> None:
        self.conv1, self.bn1 = conv(inputs, width, 1, 1, rngs), frozen_norm(width, rngs)
        self.conv2, self.bn2 = conv(width, width, 3, stride, rngs), frozen_norm(width, rngs)
        self.conv3, self.bn3 = conv(width, 4 * width, 1, 1, rngs), frozen_norm(4 * width, rngs)
        self.downsample = nnx.List()
        if inputs != 4 * width:
            self.downsample += (
                conv(inputs, 4 * width, 1, stride, rngs),
                frozen_norm(4 * width, rngs),
            )

    def __call__(self, x: jax.Array) -> jax.Array:
        y = nnx.relu(self.bn1(self.conv1(x)))
        y = nnx.relu(self.bn2(self.conv2(y)))
        for layer in self.downsample:
            x = layer(x)
        return nnx.relu(x + self.bn3(self.conv3(y)))


class ResNet50(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        def stage(inputs: int, width: int, stride: int, blocks: int) -> nnx.List:
            others = (Bottleneck(4 * width, width, 1, rngs) for _ in range(blocks - 1))
            return nnx.List([Bottleneck(inputs, width, stride, rngs), *others])

        self.conv1, self.bn1 = conv(3, 64, 7, 2, rngs), frozen_norm(64, rngs)
        self.layer1, self.layer2 = stage(64, 64, 1, 3), stage(256, 128, 2, 4)
        self.layer3, self.layer4 = stage(512, 256, 2, 6), stage(1024, 512, 2, 3)

    def __call__(self, images: jax.Array) -> jax.Array:
        """From `[B, H, W, 3]` in [0, 1] to `[B, H / 32, W / 32, 2048]`."""
        mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            :, None, None, None
        ]
        x = nnx.relu(self.bn1(self.conv1((images - mean) / deviation)))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for block in (*self.layer1, *self.layer2, *self.layer3, *self.layer4):
            x = block(x)
        return x


class Attention(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        linears = (nnx.Linear(WIDTH, WIDTH, rngs=rngs) for _ in range(4))
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = linears

    def __call__(self, queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
        projected = self.q_proj(queries), self.k_proj(keys), self.v_proj(values)
        by_head = (x.reshape(*x.shape[:2], HEADS, -1) for x in projected)
        return self.out_proj(jax.nn.dot_product_attention(*by_head).reshape(queries.shape))


class Layer(nnx.Module):
    """A layer of the encoder; or of the decoder, which also attends to the encoded image."""

    def __init__(self, is_decoder: bool, rngs: nnx.Rngs) -> None:
        self.self_attn, self.self_attn_layer_norm = Attention(rngs), layer_norm(rngs)
        if is_decoder:
            self.encoder_attn, self.encoder_attn_layer_norm = Attention(rngs), layer_norm(rngs)
        self.fc1, self.fc2 = (
            nnx.Linear(WIDTH, HIDDEN, rngs=rngs),
            nnx.Linear(HIDDEN, WIDTH, rngs=rngs),
        )
        self.final_layer_norm = layer_norm(rngs)

    def __call__(self, x: jax.Array, places: jax.Array, *keys_and_values: jax.Array) -> jax.Array:
        x = self.self_attn_layer_norm(x + self.self_attn(x + places, x + places, x))
        if keys_and_values:
            x = self.encoder_attn_layer_norm(x + self.encoder_attn(x + places, *keys_and_values))
        return self.final_layer_norm(x + self.fc2(nnx.relu(self.fc1(x))))


def sine_places(height: int, width: int) -> np.ndarray:
    """`[1, H * W, WIDTH]`: sines and cosines by turns, first of y and then of x."""
    turns = (np.indices((height, width)).reshape(2, -1).T + 1) / (np.array([height, width]) + 1e-6)
    angles = (
        2 * math.pi * turns[..., None] / 10_000 ** np.linspace(0, 1, WIDTH // 4, endpoint=False)
    )
    return np.stack([np.sin(angles), np.cos(angles)], -1, dtype=np.float32).reshape(1, -1, WIDTH)


class Transformer(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.input_projection = nnx.Conv(2048, WIDTH, (1, 1), rngs=rngs)
        self.encoder = nnx.List(Layer(False, rngs) for _ in range(LAYERS))
        self.decoder = nnx.List(Layer(True, rngs) for _ in range(LAYERS))
        self.query_position_embeddings = nnx.Embed(QUERIES, WIDTH, rngs=rngs)
        self.layernorm = layer_norm(rngs)
        self.class_labels_classifier = nnx.Linear(WIDTH, CLASSES + 1, rngs=rngs)
        self.bbox_predictor = nnx.List(nnx.Linear(WIDTH, n, rngs=rngs) for n in (WIDTH, WIDTH, 4))

    def __call__(self, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        """After each decoder layer: logits `[L, B, Q, 92]`, and `(cx, cy, w, h)` from 0 to 1."""
        places = sine_places(*features.shape[1:3])
        image = self.input_projection(features).reshape(features.shape[0], -1, WIDTH)
        for layer in self.encoder:
            image = layer(image, places)
        query_places = self.query_position_embeddings.embedding[None]
        states = [jnp.zeros((features.shape[0], QUERIES, WIDTH))]
        for layer in self.decoder:
            states.append(layer(states[-1], query_places, image + places, image))
        x = self.layernorm(jnp.stack(states[1:]))
        first, second, last = self.bbox_predictor
        boxes = nnx.sigmoid(last(nnx.relu(second(nnx.relu(first(x))))))
        return self.class_labels_classifier(x), boxes


class Detr(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.backbone, self.transformer = ResNet50(rngs), Transformer(rngs)


def _stored_array(stored: Mapping[str, np.ndarray], path: tuple[str | int, ...]) -> np.ndarray:
    """PyTorch's weights are `[out, in]` or `[out, in, h, w]`, and Flax's the other way round."""
    *modules, kind = path[1:]
    name = {"bias": "bias", "mean": "running_mean", "var": "running_var"}.get(kind, "weight")
    array = stored[".".join(map(str, [*modules, name]))]
    return np.moveaxis(array, (1, 0), (-2, -1)) if kind == "kernel" else array


class DownloadError(OSError):
    pass


def fetch(name: str) -> Path:
    """One file of the checkpoint. It is downloaded once, into Hugging Face's cache."""
    try:
        return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
    except Exception as error:  # Each of the hub's transports has errors of its own.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DownloadError(
            f"Cannot fetch {name} of {REPOSITORY} from Hugging Face; try again. The cause: {cause}"
        ) from error


def load_pretrained() -> tuple[Detr, list[str]]:
    """The model as it was trained on COCO, and the names of its classes."""
    stored = {}
    for name, array in load_file(fetch("model.safetensors")).items():
        parts = name.replace("decoder.layernorm", "layernorm").split(".")
        wrappers = "model", "backbone", "conv_encoder", "layers"
        stored[".".join(part for part in parts if part not in wrappers)] = array
    model = nnx.eval_shape(lambda: Detr(nnx.Rngs(0)))
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        variable.set_value(jnp.asarray(_stored_array(stored, path)))
    names = json.loads(fetch("config.json").read_text())["id2label"]
    return model, [names[str(label)] for label in range(CLASSES)]

"""The operators that take features and boxes, with their oracles, for tests that they all share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest

import jax_roipool
from support import random_boxes
from support.oracles import align, pool, position_sensitive

SIZE = (2, 3)


def small_problem(images, boxes=4):
    """Features, boxes for each image, and a cotangent."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(images, 6, 7, 2)).astype(np.float32)
    cotangent = rng.normal(size=(images, boxes, *SIZE, 2)).astype(np.float32)
    return features, random_boxes(rng, (images, boxes), 6, 7), cotangent


class RegionOperator(NamedTuple):
    # (features, boxes, **options), with bins of SIZE
    call: Callable
    # (features [N, H, W, C], boxes [R, 5], cotangent) -> the result and the gradient
    oracle: Callable
    # The forward and the backward call, without prefix or version.
    calls: tuple[str, str]
    # `call` without the adapter, where that copies the features.
    direct: Callable | None = None

    def using(self, implementation):
        return functools.partial(self.call, implementation=implementation)

    def per_image_oracle(self, features, boxes, cotangent):
        """For features `[B, H, W, C]` and boxes `[B, R, 4]`."""
        image = np.broadcast_to(np.arange(len(boxes))[:, None, None], (*boxes.shape[:2], 1))
        rows = np.concatenate([image, boxes], -1, dtype=boxes.dtype).reshape(-1, 5)
        result, gradient = self.oracle(features, rows, cotangent.reshape(-1, *cotangent.shape[2:]))
        return result.reshape(cotangent.shape), gradient


def _pool_oracle(features, boxes, cotangent):
    pooled, argmax = pool.roi_pool(features, boxes, SIZE)
    return pooled, pool.scatter(cotangent, argmax, features.shape)


def _with_argmax(features, boxes, output_size=SIZE, **options):
    return jax_roipool.roi_pool_with_argmax(features, boxes, output_size, **options)[0]


def _two_levels(features, boxes, **options):
    """Uses the second of two levels, and so equals `roi_align`."""
    levels = jnp.ones_like(boxes[..., 0], int)
    unused = features[..., :1, :]  # one row or one column, by the layout
    return jax_roipool.multilevel_roi_align(
        [unused, features], boxes, SIZE, (2, 1), levels=levels, **options
    )


def _every_bin_alike(pooler, calls, oracle):
    direct = functools.partial(pooler, output_size=SIZE)

    def call(features, boxes, output_size=SIZE, layout="NHWC", **options):
        bins = int(np.prod(np.broadcast_to(output_size, 2)))
        repeated = jnp.repeat(features, bins, -1 if layout == "NHWC" else -3)
        return pooler(repeated, boxes, output_size, layout=layout, **options)

    return RegionOperator(call, oracle, calls, direct)


def _half_turned(features, boxes, output_size=SIZE, layout="NHWC", **options):
    """Turns the boxes upside down and the result back, and so equals `roi_align`."""
    centred = jax_roipool.convert_boxes(boxes, "xyxy", "cxcywh")
    turned = jnp.concatenate([centred, jnp.full_like(centred[..., :1], 180)], -1)
    result = jax_roipool.rotated_roi_align(features, turned, output_size, layout=layout, **options)
    return jnp.flip(result, (-3, -2) if layout == "NHWC" else (-2, -1))


_ALIGN_FACTS = align.roi_align, ("align", "align_adjoint")
OPERATORS = {
    "pool": RegionOperator(
        functools.partial(jax_roipool.roi_pool, output_size=SIZE),
        _pool_oracle,
        ("pool", "scatter"),
    ),
    "pool_with_argmax": RegionOperator(_with_argmax, _pool_oracle, ("pool", "scatter")),
    "align": RegionOperator(
        functools.partial(jax_roipool.roi_align, output_size=SIZE), *_ALIGN_FACTS
    ),
    "two_levels": RegionOperator(_two_levels, *_ALIGN_FACTS),
    "ps_align": _every_bin_alike(
        jax_roipool.ps_roi_align, ("ps_align", "ps_align_adjoint"), align.roi_align
    ),
    "ps_pool": _every_bin_alike(
        jax_roipool.ps_roi_pool, ("ps_pool", "ps_pool_adjoint"), position_sensitive.average_pool
    ),
    "rotated": RegionOperator(
        _half_turned, align.roi_align, ("rotated_align", "rotated_align_adjoint")
    ),
}


def _parametrize(names):
    return pytest.mark.parametrize("operator", [OPERATORS[name] for name in names], ids=names)


every_operator = _parametrize(list(OPERATORS))
# `roi_pool` is a custom_vjp, which has no forward mode.
forward_mode_operators = _parametrize([name for name in OPERATORS if name != "pool"])
# One for each family of kernels.
every_kernel = _parametrize(["pool", "align"])
# Those, and the others whose kernels take an image index.
every_indexed_kernel = _parametrize(["pool", "align", "ps_align", "ps_pool"])

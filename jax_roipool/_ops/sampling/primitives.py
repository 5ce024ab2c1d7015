"""The primitives of a sampler, which is one way to turn a box into weighted reads of a map.

Sampling is linear in the maps, and its transpose is the adjoint, which is linear too. So the maps
have derivatives of every order. The boxes have first derivatives: the slope is linear in the boxes'
tangent, and JAX gets the boxes' gradient by transposing the slope.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jax_roipool._core.custom_call import Kernel, Result
from jax_roipool._core.operator import Operator
from jax_roipool._core.primitive import NamedPrimitive, has_tangent
from jax_roipool._core.regions import Grid, pooled_shape, pooled_type
from jax_roipool._ops.sampling import xla as plain
from jax_roipool._ops.sampling.operands import Moved, Sampled, Settings, Spread, batch_rank

_Kernels = Mapping[str, Kernel]
_NO_SECOND_DERIVATIVE = (
    "roi_align and its kin have no second derivative that involves the boxes. Pass them through "
    "jax.lax.stop_gradient."
)


def make_sampler(
    name: str,
    geometry: plain.Geometry,
    *,
    forward: _Kernels,
    adjoint: _Kernels,
    slopes: tuple[_Kernels, _Kernels] | None,
) -> NamedPrimitive[Sampled, Settings]:
    """`slopes` has the kernels of the slope and of its adjoint, or is None if the slope is 0."""
    forward_p = NamedPrimitive(
        Operator[Sampled, Settings](
            name=name,
            batch_rank=batch_rank,
            results=functools.partial(_like_pooled, geometry),
            plain=functools.partial(plain.sample, geometry),
            kernels=forward,
            per_box=("regions",),
        )
    )
    adjoint_p = NamedPrimitive(
        Operator[Spread, Settings](
            name=f"{name}_adjoint",
            batch_rank=batch_rank,
            results=_like_maps,
            plain=functools.partial(plain.adjoint, geometry),
            kernels=adjoint,
        )
    )

    def transpose_forward(
        cotangents: list[jax.Array], operands: Sampled, settings: Settings
    ) -> Any:
        settings = settings._replace(map_shapes=tuple(x.shape[-4:] for x in operands.maps))
        return tuple(adjoint_p(Spread(cotangents[0], operands.regions), settings))

    def transpose_adjoint(cotangents: list[jax.Array], operands: Spread, settings: Settings) -> Any:
        return forward_p(Sampled(tuple(cotangents), operands.regions), settings)[0]

    if slopes is None:
        forward_p.define_linear("maps", transpose_forward)
        adjoint_p.define_linear("cotangent", transpose_adjoint)
    else:
        forward_p.define_linear("maps", transpose_forward, _make_slope(name, geometry, *slopes))
        adjoint_p.define_linear("cotangent", transpose_adjoint, _refuse_moving_boxes)
    return forward_p


def _make_slope(
    name: str, geometry: plain.Geometry, kernels: _Kernels, adjoint_kernels: _Kernels
) -> Callable[[Sampled, Sampled, Settings], jax.Array | None]:
    slope_p = NamedPrimitive(
        Operator[Moved, Settings](
            name=f"{name}_slope",
            batch_rank=batch_rank,
            results=functools.partial(_like_pooled, geometry),
            plain=functools.partial(plain.slope, geometry),
            kernels=kernels,
            per_box=("change", "regions"),
        )
    )
    adjoint_p = NamedPrimitive(
        Operator[Moved, Settings](
            name=f"{name}_slope_adjoint",
            batch_rank=batch_rank,
            results=_like_boxes,
            plain=functools.partial(plain.slope_adjoint, geometry),
            kernels=adjoint_kernels,
            per_box=("change", "regions"),
        )
    )
    for primitive, other in (slope_p, adjoint_p), (adjoint_p, slope_p):
        primitive.define_transpose("change", other.as_transpose("change"))
        primitive.define_no_jvp(_NO_SECOND_DERIVATIVE)

    def slope(operands: Sampled, tangents: Sampled, settings: Settings) -> jax.Array | None:
        if not has_tangent(tangents.regions.boxes):
            return None
        return slope_p(Moved(operands.maps, tangents.regions.boxes, operands.regions), settings)[0]

    return slope


def _refuse_moving_boxes(_operands: Spread, tangents: Spread, _settings: Settings) -> None:
    """How the maps' gradient moves with the boxes would be a second derivative."""
    if has_tangent(tangents.regions.boxes):
        raise NotImplementedError(_NO_SECOND_DERIVATIVE)


def _like_pooled(
    geometry: plain.Geometry, operands: Sampled | Moved, settings: Settings
) -> list[Result]:
    features, channels_last = operands.maps[0], settings.channels_last
    shape = pooled_shape(features, operands.regions.image, settings.output_size, channels_last)
    grid = Grid.of(shape, channels_last)
    if geometry.is_position_sensitive:
        grid = grid._replace(channels=grid.channels // (grid.height * grid.width))
    return [(grid.shape(channels_last), pooled_type(features.dtype))]


def _like_maps(operands: Spread, settings: Settings) -> list[Result]:
    return [(shape, operands.cotangent.dtype) for shape in settings.map_shapes]


def _like_boxes(operands: Moved, _: Settings) -> list[Result]:
    return [(operands.regions.boxes.shape[-2:], operands.regions.boxes.dtype)]

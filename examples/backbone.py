"""The small convolutional network under both example detectors."""

from flax import nnx

STRIDE = 4
CHANNELS = 48


def backbone(rngs: nnx.Rngs) -> nnx.Sequential:
    """From images `[B, H, W, 1]` to features `[B, H / STRIDE, W / STRIDE, CHANNELS]`."""
    return nnx.Sequential(
        nnx.Conv(1, 16, (4, 4), 2, rngs=rngs),
        nnx.relu,
        nnx.Conv(16, 32, (4, 4), 2, rngs=rngs),
        nnx.relu,
        nnx.Conv(32, CHANNELS, (3, 3), rngs=rngs),
        nnx.LayerNorm(CHANNELS, rngs=rngs),
        nnx.relu,
        nnx.Conv(CHANNELS, CHANNELS, (3, 3), kernel_dilation=2, rngs=rngs),
        nnx.LayerNorm(CHANNELS, rngs=rngs),
        nnx.relu,
    )

"""Both poolers are RoI Align's pair of primitives, with channels of its own for each bin."""

from jax_roipool._ops.align.primitives import make_sampler
from jax_roipool._ops.align.xla import upright_samples
from jax_roipool._ops.position_sensitive.xla import whole_cells

ps_align_p, _ = make_sampler("ps_align", upright_samples, is_deep=True)
ps_pool_p, _ = make_sampler("ps_pool", whole_cells, is_deep=True)

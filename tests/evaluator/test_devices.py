"""The evaluator where the model is: on meshes, in several processes, and without waiting."""

import concurrent.futures
import pickle
import socket

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from jax_roipool import Evaluator
from jax_roipool._evaluator import evaluator as evaluator_module
from jax_roipool._evaluator.step import judge_batch
from support import (
    ROOT,
    assert_only_loop_conditions,
    collectives,
    host_mesh,
    megabytes_taken,
    needs_cpu_kernels,
    run_python,
)
from support.peers import inputs
from support.validation import (
    as_arguments,
    assert_equal_results,
    evaluated,
    images_of,
    recorded_set,
)


def case(name):
    if name == "lvis":
        return as_arguments(*inputs.federated(0)), {"protocol": "lvis"}
    kind, arrays = recorded_set("bbox 0" if name == "voc" else f"{name} 0")
    return arrays, {"kind": kind, "protocol": "voc" if name == "voc" else "coco"}


@needs_cpu_kernels
@pytest.mark.every_jax
@pytest.mark.parametrize("name", ["bbox", "segm", "keypoints", "lvis", "voc"])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
@pytest.mark.default_cases("native-*", "xla-explicit-bbox", "xla-auto-voc")
def test_four_devices_exchange_nothing(monkeypatch, implementation, axis_type, name):
    arrays, settings = case(name)
    arrays = images_of(arrays | {"image_ids": np.arange(24)}, slice(4, 12))
    expected = evaluated(arrays, **settings)
    exchanged = []

    def watched(batch, settings):
        exchanged.extend(collectives(jax.jit(judge_batch, static_argnums=1).lower(batch, settings)))
        return judge_batch(batch, settings)

    monkeypatch.setattr(evaluator_module, "judge_batch", watched)
    evaluator = Evaluator(6, implementation=implementation, **settings)
    with host_mesh(axis_type):
        of_model = jax.device_put({x: arrays[x] for x in ("found", "scores", "classes")}, P("data"))
        evaluator.update(**arrays | of_model)
        assert_equal_results(evaluator.compute(), expected)
    assert_only_loop_conditions(exchanged, implementation)


@needs_cpu_kernels
def test_any_split_outside_the_meshs_context_and_no_implicit_transfer():
    arrays, _ = case("bbox")
    mesh = jax.make_mesh((2, 2), ("data", "model"), (AxisType.Explicit,) * 2)
    sharded = jax.device_put(arrays, jax.NamedSharding(mesh, P("data", "model")))
    evaluator = Evaluator(6)
    with jax.transfer_guard("disallow"):
        evaluator.update(**sharded)
        result = evaluator.compute()
    assert_equal_results(result, evaluated(arrays))


@needs_cpu_kernels
def test_update_does_not_wait_for_the_model():
    arrays = jax.device_put(images_of(case("bbox")[0], slice(4, 8)))
    evaluator = Evaluator(6)

    @jax.jit
    def model(scores):
        busy = jax.numpy.full((600, 600), scores[0, 0])
        for _ in range(60):  # XLA would take a loop for cheap, and run it on the caller's thread
            busy = jax.numpy.sin(busy @ busy)
        return jax.numpy.where(busy.sum() > 1e9, 0, scores)

    for _ in range(2):  # the first time, both are compiled
        evaluator.compute()
        evaluator.reset()
        late = model(arrays["scores"])
        for _ in range(20):
            evaluator.update(**arrays | {"scores": late})
        was_waiting = not late.is_ready()
    assert was_waiting
    assert evaluator.compute().confusion[:-1].sum() == 20 * evaluated(arrays).confusion[:-1].sum()


IN_A_PROCESS = """
import pickle, sys, jax, numpy as np
address, index, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
from jax_roipool import Evaluator
from support.validation import images_of, recorded_set

arrays = recorded_set()[1] | {"image_ids": np.arange(24) + 2**40}
evaluator, results = Evaluator(6), []
for axis_type, first in zip(jax.sharding.AxisType, (0, 4)):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (axis_type,) * 2)
    batch = images_of(arrays, slice(first, first + 4))
    for name in ("found", "scores", "classes", "truth"):
        batch[name] = jax.device_put(batch[name], jax.NamedSharding(mesh, jax.P("data")))
    evaluator.update(**batch)
for images in [[slice(8, 12)], [slice(10, 14), slice(14, 18), slice(18, 24)]][index]:
    evaluator.update(**images_of(arrays, images))
results.append(evaluator.compute())

evaluator.reset()
del arrays["image_ids"]
evaluator.update(**jax.device_put(images_of(arrays, slice(4, 8)), jax.NamedSharding(mesh, jax.P())))
if index:
    evaluator.update(**images_of(arrays, slice(8, 12)))
with jax.set_mesh(mesh):
    results.append(evaluator.compute())

if index:
    evaluator.update([[0, 0, 1, 1]], [1], [77], [], [])
try:
    evaluator.compute()
except ValueError as error:
    results.append(str(error))
with open(path, "wb") as file:
    pickle.dump(results, file)
"""


@needs_cpu_kernels
@pytest.mark.long
@pytest.mark.process
def test_two_processes(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def run(index):
        path = tmp_path / str(index)
        unset = dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], "")
        run_python("-c", IN_A_PROCESS, address, index, path, folders=[ROOT / "tests"], **unset)
        return pickle.loads(path.read_bytes())

    arrays, _ = case("bbox")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        for with_ids, without_ids, message in pool.map(run, (0, 1)):
            assert_equal_results(with_ids, evaluated(arrays))
            assert_equal_results(without_ids, evaluated(images_of(arrays, slice(4, 12))))
            assert message.startswith("classes has the class 77")


@needs_cpu_kernels
@pytest.mark.long
@pytest.mark.process
def test_masks_are_neither_copied_nor_kept():
    setup = """
masks = jax.block_until_ready(jax.numpy.full((100, 1280, 1280), 255, "u1"))  # 164 MB
rows = jax.numpy.ones(100), jax.numpy.zeros(100, int)
truth = jax.block_until_ready(masks[:5]), rows[1][:5]
evaluator = ops.Evaluator(1, kind="masks")
evaluator.update(masks[:, :9, :9], *rows, masks[:5, :9, :9], truth[1])
"""
    statement = "for _ in range(5): evaluator.update(masks, *rows, *truth); evaluator.compute()"
    assert megabytes_taken(setup, statement) < 100

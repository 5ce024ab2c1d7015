import inputs
import mxnet as mx


def pool():
    cases = inputs.pool_cases()
    for case in cases.values():
        features = mx.nd.array(case["features"])
        features.attach_grad()
        with mx.autograd.record():
            pooled = mx.nd.ROIPooling(features, mx.nd.array(case["boxes"]), case["size"], case["scale"])
        pooled.backward(mx.nd.array(case["cotangent"]))
        case.update(result=pooled.asnumpy(), gradient=features.grad.asnumpy())
    return cases


RECORDERS = {"pool": pool}

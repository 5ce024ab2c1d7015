// The tangent of max pooling: the features' tangent at the argmax.
#include "cuda/pool/by_element.cuh"

namespace roipool::cuda {
namespace {

template <class T>
struct Gather : GatherProblem {
  __device__ void operator()(int64_t index) const {
    const int64_t source = source_of(*this, index);
    static_cast<T*>(pooled)[index] = source < 0 ? T{} : static_cast<const T*>(features)[source];
  }
};

}  // namespace

template <>
void solve(const GatherProblem& problem, Stream stream) {
  launch_over_pooled<Gather>(problem, stream);
}

}  // namespace roipool::cuda

// Checked views of XLA's buffers. An exported function can carry any operands, so kernels rely
// on these checks and not on the checks in Python.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <stdexcept>
#include <string>

#include "common/regions.h"
#include "common/sharing.h"
#include "xla/ffi/api/ffi.h"

namespace roipool::ffi {

using Buffer = xla::ffi::AnyBuffer;
using Output = xla::ffi::Result<Buffer>;
using xla::ffi::DataType;
using xla::ffi::RemainingArgs;
using xla::ffi::RemainingRets;
using xla::ffi::Span;

constexpr int64_t kMaxIndex = std::numeric_limits<int32_t>::max();

inline void require(bool condition, const char* subject, const char* complaint) {
  if (!condition) throw std::invalid_argument(std::string(subject) + " " + complaint);
}

template <class T>
T value_of(xla::ffi::ErrorOr<T> result) {
  if (result.has_error()) throw std::invalid_argument(result.error().message());
  return result.value();
}

inline Element element_of(const Buffer& buffer) {
  switch (buffer.element_type()) {
    case DataType::F32:
      return Element::kFloat32;
    case DataType::F64:
      return Element::kFloat64;
    case DataType::BF16:
      return Element::kBFloat16;
    case DataType::F16:
      return Element::kFloat16;
    default:
      throw std::invalid_argument("expected float32, float64, bfloat16 or float16");
  }
}

inline DataType real_type(Element element) {
  return element == Element::kFloat64 ? DataType::F64 : DataType::F32;
}

// The length of the `position`th axis from the end.
inline int64_t from_end(const Buffer& buffer, size_t position) {
  const auto dimensions = buffer.dimensions();
  require(position <= dimensions.size(), "an operand", "has too few axes");
  return dimensions[dimensions.size() - position];
}

// The `index`th of some operands or results.
inline Buffer at(RemainingArgs operands, size_t index) {
  return value_of(operands.get<Buffer>(index));
}

inline Buffer at(RemainingRets results, size_t index) {
  return *value_of(results.get<Buffer>(index));
}

// The leading axes that every operand and result of a call shares.
class Batch {
 public:
  Batch(const Buffer& buffer, size_t trailing_axes) : axes_(buffer.dimensions()) {
    require(trailing_axes <= axes_.size(), "an operand", "has too few axes");
    axes_ = {axes_.begin(), axes_.size() - trailing_axes};
  }

  int64_t size() const {
    int64_t size = 1;
    for (const int64_t length : axes_) size *= length;
    return size;
  }

  size_t rank() const { return axes_.size(); }

  bool has_only_its_axes(const Buffer& buffer) const {
    return buffer.dimensions().size() == axes_.size();
  }

  // The data of a buffer that must have this type, and these axes after the batch's.
  template <class T = void>
  T* data(const char* name, const Buffer& buffer, DataType type,
          std::initializer_list<int64_t> trailing) const {
    const auto axes = buffer.dimensions();
    require(buffer.element_type() == type, name, "has the wrong type");
    require(axes.size() == axes_.size() + trailing.size() &&
                std::equal(axes_.begin(), axes_.end(), axes.begin()) &&
                std::equal(trailing.begin(), trailing.end(), axes.begin() + axes_.size()),
            name, "has the wrong shape");
    return static_cast<T*>(buffer.untyped_data());
  }

  // How the batch's entries share an operand, each of whose leading axes must be the batch's or
  // have length 1.
  Sharing sharing(const char* name, const Buffer& buffer, size_t trailing_axes) const {
    const auto own = Batch(buffer, trailing_axes).axes_;
    const auto fits = [](int64_t length, int64_t whole) { return length == 1 || length == whole; };
    require(std::equal(own.begin(), own.end(), axes_.begin(), axes_.end(), fits), name,
            "has the wrong shape");
    return {static_cast<int>(own.size()), axes_.begin(), own.begin()};
  }

  // A workspace is 32-bit words in pairs, so that each entry's part is aligned for 64-bit values.
  Bytes workspace(const Buffer& buffer) const {
    const int64_t pairs = from_end(buffer, 2);
    void* const words = data("the workspace", buffer, DataType::S32, {pairs, 2});
    require(reinterpret_cast<std::uintptr_t>(words) % 8 == 0, "the workspace", "is not aligned");
    return {words, 8 * pairs};
  }

 private:
  Span<const int64_t> axes_;
};

}  // namespace roipool::ffi

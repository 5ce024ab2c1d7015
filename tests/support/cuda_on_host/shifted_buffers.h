// XLA may hand a call a slice of a larger buffer, which is aligned only for one element. This moves
// one of a call's buffers to such an address.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "common/workspaces.h"
#include "ffi/buffers.h"

namespace on_host {

// Gives each argument of a call back as it came, but the `chosen`th buffer, if there is one.
class ShiftedBuffers {
 public:
  explicit ShiftedBuffers(int chosen) : chosen_(chosen) {}

  template <class Attribute>
  Attribute operator()(Attribute attribute) {
    return attribute;
  }

  roipool::ffi::Buffer operator()(roipool::ffi::Buffer operand) {
    return roipool::ffi::Buffer(describe(operand, false));
  }

  roipool::ffi::Output operator()(roipool::ffi::Output result) {
    return roipool::ffi::Buffer(describe(*result, true));
  }

  roipool::ffi::RemainingArgs operator()(roipool::ffi::RemainingArgs operands) {
    for (size_t i = 0; i < operands.size(); ++i) {
      operands_.push_back(describe(roipool::ffi::at(operands, i), false));
    }
    operand_types_.assign(operands.size(), XLA_FFI_ArgType_BUFFER);
    operand_list_ = {XLA_FFI_Args_STRUCT_SIZE, nullptr, static_cast<int64_t>(operands.size()),
                     operand_types_.data(), operands_.data()};
    return {&operand_list_, 0};
  }

  roipool::ffi::RemainingRets operator()(roipool::ffi::RemainingRets results) {
    for (size_t i = 0; i < results.size(); ++i) {
      results_.push_back(describe(roipool::ffi::at(results, i), true));
    }
    result_types_.assign(results.size(), XLA_FFI_RetType_BUFFER);
    result_list_ = {XLA_FFI_Rets_STRUCT_SIZE, nullptr, static_cast<int64_t>(results.size()),
                    result_types_.data(), results_.data()};
    return {&result_list_, 0};
  }

  // Copies a result that was moved to where XLA expects it.
  void finish() const {
    if (home_ != nullptr) std::memcpy(home_, storage_.data() + shift_, storage_.size() - shift_);
  }

 private:
  XLA_FFI_Buffer* describe(const roipool::ffi::Buffer& buffer, bool is_result) {
    const auto axes = buffer.dimensions();
    void* data = buffer.untyped_data();
    if (static_cast<int>(buffers_.size()) == chosen_ && buffer.size_bytes() > 0) {
      // A workspace is never a slice, as nothing reads it. Its pairs of words stay together.
      const bool has_pairs = is_result && buffer.element_type() == roipool::ffi::DataType::S32 &&
                             axes.size() > 0 &&
                             (axes.back() == 2 || axes.back() == roipool::kChainWords);
      shift_ = has_pairs ? 8 : buffer.size_bytes() / buffer.element_count();
      storage_.resize(shift_ + buffer.size_bytes());
      home_ = is_result ? data : nullptr;
      data = std::memcpy(storage_.data() + shift_, data, buffer.size_bytes());
    }
    return &buffers_.emplace_back(XLA_FFI_Buffer{
        XLA_FFI_Buffer_STRUCT_SIZE, nullptr, static_cast<XLA_FFI_DataType>(buffer.element_type()),
        data, static_cast<int64_t>(axes.size()), const_cast<int64_t*>(axes.begin())});
  }

  int chosen_;
  std::deque<XLA_FFI_Buffer> buffers_;
  std::vector<void*> operands_, results_;
  std::vector<XLA_FFI_ArgType> operand_types_;
  std::vector<XLA_FFI_RetType> result_types_;
  XLA_FFI_Args operand_list_{};
  XLA_FFI_Rets result_list_{};
  std::vector<unsigned char> storage_;  // `new` aligns it for 16 bytes
  size_t shift_ = 0;
  void* home_ = nullptr;
};

}  // namespace on_host

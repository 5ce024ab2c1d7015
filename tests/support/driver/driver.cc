// Makes the custom calls that arrive on its input, as XLA would. client.py writes them.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <thread>
#include <vector>

#include "cpu/calls.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/tuning.h"

namespace {

using Bytes = std::vector<char>;

void require(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "driver: %s\n", complaint);
  std::_Exit(1);
}

template <class Sequence>
Sequence read_items(size_t count) {
  Sequence items(count, 0);
  require(count == 0 || std::fread(items.data(), sizeof(items[0]), count, stdin) == count,
          "the input was cut off");
  return items;
}

int64_t read_number() { return read_items<std::vector<int64_t>>(1)[0]; }

template <class Sequence>
Sequence read_sequence() {
  return read_items<Sequence>(read_number());
}

struct Array {
  XLA_FFI_DataType type = static_cast<XLA_FFI_DataType>(read_number());
  std::vector<int64_t> shape = read_sequence<std::vector<int64_t>>();
  Bytes data = read_sequence<Bytes>();
};

struct Attribute {
  std::string name = read_sequence<std::string>();
  Array value;
};

// Each item reads itself as it is constructed.
struct Call {
  std::string target = read_sequence<std::string>();
  std::vector<int64_t> tuning = read_sequence<std::vector<int64_t>>();
  std::vector<Array> operands = std::vector<Array>(read_number());
  std::vector<Array> results = std::vector<Array>(read_number());
  std::vector<Attribute> attributes = std::vector<Attribute>(read_number());
};

// What a frame points to.
class Views {
 public:
  std::vector<void*> of(std::vector<Array>& arrays) {
    std::vector<void*> pointers;
    pointers.reserve(arrays.size());
    for (Array& array : arrays) {
      pointers.push_back(&buffers_.emplace_back(
          XLA_FFI_Buffer{XLA_FFI_Buffer_STRUCT_SIZE, nullptr, array.type, array.data.data(),
                         static_cast<int64_t>(array.shape.size()), array.shape.data()}));
    }
    return pointers;
  }

  XLA_FFI_Attrs of(std::vector<Attribute>& attributes) {
    for (auto& [name, value] : attributes) {
      names_.push_back(&spans_.emplace_back(XLA_FFI_ByteSpan{name.data(), name.size()}));
      if (value.shape.empty()) {
        kinds_.push_back(XLA_FFI_AttrType_SCALAR);
        values_.push_back(&scalars_.emplace_back(XLA_FFI_Scalar{value.type, value.data.data()}));
      } else {
        kinds_.push_back(XLA_FFI_AttrType_ARRAY);
        values_.push_back(&arrays_.emplace_back(
            XLA_FFI_Array{value.type, static_cast<size_t>(value.shape[0]), value.data.data()}));
      }
    }
    return {XLA_FFI_Attrs_STRUCT_SIZE,
            nullptr,
            static_cast<int64_t>(attributes.size()),
            kinds_.data(),
            names_.data(),
            values_.data()};
  }

 private:
  std::deque<XLA_FFI_Buffer> buffers_;
  std::deque<XLA_FFI_ByteSpan> spans_;
  std::deque<XLA_FFI_Scalar> scalars_;
  std::deque<XLA_FFI_Array> arrays_;
  std::vector<XLA_FFI_AttrType> kinds_;
  std::vector<XLA_FFI_ByteSpan*> names_;
  std::vector<void*> values_;
};

void run(Call& call) {
  XLA_FFI_Api api{};
  api.XLA_FFI_Error_Create = [](XLA_FFI_Error_Create_Args* error) -> XLA_FFI_Error* {
    require(false, error->message);
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args*) -> XLA_FFI_Error* {
    return nullptr;  // leaves it unknown
  };
  Views views;
  std::vector<void*> operands = views.of(call.operands);
  std::vector<void*> results = views.of(call.results);
  std::vector operand_kinds(operands.size(), XLA_FFI_ArgType_BUFFER);
  std::vector result_kinds(results.size(), XLA_FFI_RetType_BUFFER);
  XLA_FFI_CallFrame frame{XLA_FFI_CallFrame_STRUCT_SIZE,
                          nullptr,
                          &api,
                          nullptr,
                          XLA_FFI_ExecutionStage_EXECUTE,
                          {XLA_FFI_Args_STRUCT_SIZE, nullptr, static_cast<int64_t>(operands.size()),
                           operand_kinds.data(), operands.data()},
                          {XLA_FFI_Rets_STRUCT_SIZE, nullptr, static_cast<int64_t>(results.size()),
                           result_kinds.data(), results.data()},
                          views.of(call.attributes),
                          nullptr};
  roipool::cpu::handlers().at(call.target)(&frame);
}

}  // namespace

// With an argument, a second caller makes each call at the same time.
int main(int count, char** /*arguments*/) {  // NOLINT(bugprone-exception-escape)
  std::printf("%s\n", roipool::cpu::instruction_sets().back().c_str());
  std::fflush(stdout);
  while (std::ungetc(std::getchar(), stdin) != EOF) {
    Call call;
    roipool::cpu::override_tuning(static_cast<int>(call.tuning.at(0)),
                                  static_cast<int>(call.tuning.at(1)), call.tuning.at(2));
    std::thread rival;
    if (count > 1) rival = std::thread([copy = call]() mutable { run(copy); });
    run(call);
    if (rival.joinable()) rival.join();
    for (const Array& result : call.results) {
      std::fwrite(result.data.data(), 1, result.data.size(), stdout);
    }
    std::fflush(stdout);
  }
}

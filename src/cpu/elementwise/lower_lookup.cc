#include <numeric>

#include "core/tensor_internals.h"
#include "cpu/lowering.h"
#include "ops/interpreter.h"

namespace ferrule::cpu {
namespace {

using Table = std::array<uint8_t, 256>;

Table table_of(const Graph& body) {
  Tensor bytes = Tensor::empty(body.inputs()[0]->info.type, {std::tuple_size_v<Table>});
  std::iota(static_cast<uint8_t*>(bytes.mutable_data()), static_cast<uint8_t*>(bytes.mutable_data()) + bytes.size(), 0);
  const std::vector<Value> results = Interpreter().run(body, {bytes});
  Table table{};
  std::copy_n(raw_elements<uint8_t>(results[0].tensor()), table.size(), table.begin());
  return table;
}

}  // namespace

std::unique_ptr<Kernel> lower_lookup(const Lowering& lowering) {
  return make_kernel(
      [&simd = lowering.simd, table = table_of(lowering.group.body())](Binder& binder) {
        const Axes order = order_like(binder.input(0), binder.output().shape);
        const View x = binder.in_order(binder.input(0), order);
        const View y = binder.allocate_output(0, order);
        binder.emit(
            {.kernel = "lookup", .reads = {x}, .writes = {y}, .overwritable = {0}},
            [&simd, &table, count = x.size(), x = x.address, y = y.address](const Frame& frame) {
              frame.environment.threads.for_ranges(count, kElementsPerTask, [&](int64_t begin, int64_t end, int) {
                simd.look_up(frame.at<uint8_t>(x) + begin, end - begin, table.data(), frame.at<uint8_t>(y) + begin);
              });
            });
        return true;
      },
      follows_first_input);
}

}  // namespace ferrule::cpu

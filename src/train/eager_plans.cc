#include "train/eager_plans.h"

#include <atomic>
#include <unordered_map>

#include "compiler/matmul_precision.h"
#include "ferrule/operations.h"

namespace ferrule {
namespace {

std::atomic<int>& thread_count() {
  static std::atomic<int> count{Threads(0).width()};
  return count;
}

std::atomic<MatmulPrecision>& matmul_precision() {
  static std::atomic<MatmulPrecision> level{chosen_matmul_precision({}).value_or(MatmulPrecision::kHighest)};
  return level;
}

}  // namespace

void set_float32_matmul_precision(MatmulPrecision precision) { matmul_precision() = precision; }

MatmulPrecision get_float32_matmul_precision() { return matmul_precision(); }

void set_num_threads(int threads) { thread_count() = Threads(threads).width(); }

int get_num_threads() { return thread_count(); }

namespace train {

PlanKey::PlanKey() {
  constexpr size_t kUsualBytes = 256;
  bytes_.reserve(kUsualBytes);
  add_bytes(get_num_threads());
  add_bytes(get_float32_matmul_precision());
}

template <class Range>
void PlanKey::add_range(const Range& items) {
  add_bytes(static_cast<uint32_t>(items.size()));
  bytes_.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(items[0]));
}

void PlanKey::add_operation(const Operation& operation) {
  add_range(operation.op_type);
  add_range(operation.domain);
  add_bytes(static_cast<uint32_t>(operation.attributes.size()));
  const auto add_content = [&]<class T>(const T& content) {
    if constexpr (std::is_arithmetic_v<T>) {
      add_bytes(content);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      add_value(content);
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      add_bytes(content.size());
      for (const std::string& text : content) add_range(text);
    } else if constexpr (requires { content.data(); }) {
      add_range(content);
    } else {
      fail(ErrorCode::kUnsupported, "{} cannot run eagerly, because of its attributes", operation.op_type);
    }
  };
  for (const Attribute& attribute : operation.attributes) {
    add_range(attribute.name);
    add_bytes(static_cast<uint8_t>(attribute.content.index()));
    std::visit(add_content, attribute.content);
  }
}

void PlanKey::add_layout(const Tensor& tensor) {
  add_bytes(tensor.type());
  add_bytes(tensor.device());
  add_range(tensor.shape());
  add_range(tensor.strides());
}

void PlanKey::add_value(const Tensor& tensor) {
  if (!tensor.is_contiguous() || !tensor.device().is_cpu()) return add_value(bare(tensor).to(Device()).contiguous());
  add_bytes(tensor.type());
  add_range(tensor.shape());
  if (tensor.type() != DataType::kString) return add_range(std::span(raw_elements<char>(tensor), tensor.byte_size()));
  for (const std::string_view text : tensor.values<std::string_view>()) add_range(text);
}

CachedPlan::CachedPlan(Graph graph, EagerPlan::Inputs inputs)
    : plan(std::move(graph), inputs, {get_num_threads(), get_float32_matmul_precision()}) {}

std::shared_ptr<CachedPlan> cached_plan(const PlanKey& key, FunctionRef<std::shared_ptr<CachedPlan>()> make) {
  // Once there are this many plans, those that have not been used since the last time are dropped.
  constexpr size_t kPlansPerGeneration = 2048;
  thread_local std::unordered_map<std::string, std::shared_ptr<CachedPlan>> recent;
  thread_local std::unordered_map<std::string, std::shared_ptr<CachedPlan>> older;
  if (const auto found = recent.find(key.bytes()); found != recent.end()) return found->second;
  const auto found = older.find(key.bytes());
  std::shared_ptr<CachedPlan> plan = found == older.end() ? make() : found->second;
  if (recent.size() >= kPlansPerGeneration) older = std::exchange(recent, {});
  recent.emplace(key.bytes(), plan);
  return plan;
}

}  // namespace train
}  // namespace ferrule

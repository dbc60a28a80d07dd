#include "cpu/attention/paged_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.h"
#include "cpu/gemm/gemm.h"

namespace ferrule::cpu {
namespace {

// A block of scores fits the first-level cache.
constexpr int64_t kRowsOfScores = 24;
constexpr int64_t kKeysInBlock = 4 * kPageTokens;

// `rows` of `x` are multiplied by one row of factors.
void scale_columns(const SimdKernels& simd, MutableRows x, int64_t rows, int64_t cols, const float* factors) {
  simd.pointwise(
      {.opcode = Opcode::kMul, .rows = rows, .cols = cols, .arguments = {{x.data, x.stride}, {factors}}, .result = x});
}

}  // namespace

/// Its rows go through the heads of one query, and then through those of the next.
struct PagedAttention::Task {
  const PagedSequence* sequence;
  int64_t first_token;  // Of the sequence, in the batch.
  int64_t kv_head;
  Range queries;
  Range keys;     // They start at a page.
  int64_t parts;  // How many tasks, from the first of them on, share these queries.
  int64_t part;
  int64_t slot;  // Where it leaves its state, if it is one of several.
};

struct PagedAttention::Scratch {
  float* queries;
  float* scores;
  float* state;
  float* factors;
  float* spare;
  size_t bytes;
};

PagedAttention::PagedAttention(const SimdKernels& simd, const Sizes& sizes, const PagedAttentionAttributes& attributes)
    : sizes_(sizes),
      attributes_(attributes),
      page_(simd, sizes.depth, sizes.value_depth, attributes.cache_type),
      queries_per_task_(std::max<int64_t>(kRowsOfScores / group(), 1)),
      state_floats_(queries_per_task_ * group() * (2 + sizes.value_depth)) {}

PagedAttention::Scratch PagedAttention::carve(std::byte* memory) const {
  const int64_t rows = queries_per_task_ * group();
  Carver carver(memory);
  return {carver.take<float>(rows * sizes_.depth),  carver.take<float>(rows * kKeysInBlock),
          carver.take<float>(state_floats_),        carver.take<float>(rows),
          carver.take<float>(page_.spare_floats()), carver.bytes()};
}

size_t PagedAttention::scratch_bytes() const { return carve(nullptr).bytes; }

int64_t PagedAttention::first_key(const PagedSequence& sequence, int64_t query) const {
  return first_seen_key(sequence, attributes_.layer, attributes_.window, query);
}

std::byte* PagedAttention::page_of(const PagedSequence& sequence, int64_t kv_head, int64_t position) const {
  const PagedLayer& layer = sequence.layers[attributes_.layer];
  std::byte* const page = layer.pages[position / kPageTokens];
  if (page == nullptr) fail(ErrorCode::kUnsupported, "the model's mask shows a key again after it has hidden it");
  return page + layer.offset + kv_head * page_.byte_size();
}

void PagedAttention::store(const Operands& operands, const PagedSequence& sequence, int64_t first_token,
                           int64_t kv_head, Range positions, float* spare) const {
  const int64_t end = std::min(positions.end, sequence.past + sequence.count);
  for (int64_t position = std::max(positions.begin, sequence.past); position < end; ++position) {
    const int64_t token = first_token + position - sequence.past;
    page_.store(page_of(sequence, kv_head, position), position % kPageTokens, operands.keys.at(kv_head, token),
                operands.values.at(kv_head, token), spare);
  }
}

// Where one task alone reads a key, that task stores it.
void PagedAttention::store_shared_keys(const Cores& cores, const Operands& operands) const {
  int64_t first_token = 0;
  for (const PagedSequence& sequence : operands.batch) {
    // Whole pages to a task, so that threads share no cache line.
    const int64_t first_page = sequence.past / kPageTokens;
    const int64_t pages =
        has_few_queries(sequence) ? 0 : ceil_div(sequence.past + sequence.count, kPageTokens) - first_page;
    cores.threads.for_each(sizes_.kv_heads * pages, [&](int64_t task, int worker) {
      const int64_t start = (first_page + task % pages) * kPageTokens;
      store(operands, sequence, first_token, task / pages, {start, start + kPageTokens},
            carve(cores.scratch<std::byte>(worker)).spare);
    });
    first_token += sequence.count;
  }
}

std::vector<PagedAttention::Task> PagedAttention::cut_into_tasks(PagedBatch batch) const {
  std::vector<Task> tasks;
  int64_t first_token = 0;
  int64_t slots = 0;
  for (const PagedSequence& sequence : batch) {
    for (int64_t head = 0; head < sizes_.kv_heads; ++head) {
      for (int64_t query = 0; query < sequence.count; query += queries_per_task_) {
        const Range queries{query, std::min(query + queries_per_task_, sequence.count)};
        int64_t first = sequence.past + query;
        for (int64_t each = queries.begin; each < queries.end; ++each)
          first = std::min(first, first_key(sequence, each));
        const Range keys{first / kPageTokens * kPageTokens, sequence.past + queries.end};
        const int64_t parts = has_few_queries(sequence) ? ceil_div(keys.size(), kKeysInBlock) : 1;
        for (int64_t part = 0; part < parts; ++part) {
          const Range own = part_of(keys.size(), parts, part, kPageTokens);
          tasks.push_back({&sequence,
                           first_token,
                           head,
                           queries,
                           {keys.begin + own.begin, keys.begin + own.end},
                           parts,
                           part,
                           slots});
          slots += parts > 1 ? 1 : 0;
        }
      }
    }
    first_token += sequence.count;
  }
  return tasks;
}

void PagedAttention::adjust_scores(const SimdKernels& simd, const Task& task, Range keys, float* scores) const {
  const PagedSequence& sequence = *task.sequence;
  if (attributes_.softcap > 0) {
    const int64_t rows = task.queries.size() * group();
    std::array<float, kMaxLanes> cap;
    cap.fill(attributes_.softcap);
    const MutableRows all{scores, kKeysInBlock};
    simd.pointwise({.opcode = Opcode::kTanh,
                    .rows = rows,
                    .cols = keys.size(),
                    .arguments = {{scores, kKeysInBlock}},
                    .result = all});
    simd.pointwise({.opcode = Opcode::kMul,
                    .rows = rows,
                    .cols = keys.size(),
                    .arguments = {{scores, kKeysInBlock}, {cap.data(), 0, 0}},
                    .result = all});
  }
  const PagedMask* const mask = sequence.layers[attributes_.layer].mask;
  for (int64_t query = task.queries.begin; query < task.queries.end; ++query, scores += group() * kKeysInBlock) {
    if (mask && !mask->addends.empty()) {
      const float* const addends =
          mask->addends.data() + task.kv_head * group() * mask->head_stride + query * mask->query_stride + keys.begin;
      simd.pointwise({.opcode = Opcode::kAdd,
                      .rows = group(),
                      .cols = keys.size(),
                      .arguments = {{scores, kKeysInBlock}, {addends, mask->head_stride}},
                      .result = {scores, kKeysInBlock}});
    }
    const auto column_of = [&](int64_t key) { return std::clamp<int64_t>(key - keys.begin, 0, keys.size()); };
    const Range seen{column_of(first_key(sequence, query)), column_of(sequence.past + query + 1)};
    for (int64_t head = 0; head < group() && seen.size() < keys.size(); ++head) {
      float* const row = scores + head * kKeysInBlock;
      std::fill(row, row + seen.begin, -kInfinity);
      std::fill(row + seen.end, row + keys.size(), -kInfinity);
    }
  }
}

void PagedAttention::attend(const SimdKernels& simd, const Operands& operands, const Task& task,
                            const std::byte* next_task, const Scratch& scratch) const {
  const bool is_cold = has_few_queries(*task.sequence);
  if (is_cold) store(operands, *task.sequence, task.first_token, task.kv_head, task.keys, scratch.spare);
  const int64_t rows = task.queries.size() * group();
  const float scale = attributes_.softcap > 0 ? attributes_.scale / attributes_.softcap : attributes_.scale;
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(operands.queries.at(task.kv_head * group() + row % group(),
                                    task.first_token + task.queries.begin + row / group()),
                sizes_.depth, scratch.queries + row * sizes_.depth);
  }
  const OnlineSoftmax softmax{scratch.state, scratch.state + rows, scratch.factors};
  const MutableRows mixed{scratch.state + 2 * rows, sizes_.value_depth};
  std::fill_n(softmax.maxima, rows, std::numeric_limits<float>::lowest());
  std::fill_n(softmax.sums, rows * (1 + sizes_.value_depth), 0.0F);
  for (int64_t first = task.keys.begin; first < task.keys.end; first += kKeysInBlock) {
    const Range keys{first, std::min(first + kKeysInBlock, task.keys.end)};
    const auto page_at = [&](int64_t key) { return page_of(*task.sequence, task.kv_head, key); };
    for (int64_t key = keys.begin; key < keys.end; key += kPageTokens) {
      const int64_t tokens = std::min(kPageTokens, keys.end - key);
      const MutableRows scores{scratch.scores + key - keys.begin, kKeysInBlock};
      const auto [matrix, scales] = page_.keys(page_at(key), tokens, scratch.spare);
      multiply({.rows = rows,
                .a = {scratch.queries, sizes_.depth},
                .b = matrix,
                .next_b = key + tokens < keys.end ? page_at(key + tokens) : page_.start_of_values(page_at(keys.begin)),
                .is_cold = is_cold,
                .c = scores,
                .scale = scale});
      if (scales) scale_columns(simd, scores, rows, tokens, scales);
    }
    adjust_scores(simd, task, keys, scratch.scores);
    simd.continue_softmax({scratch.scores, kKeysInBlock}, rows, keys.size(), softmax);
    if (first > task.keys.begin) simd.scale_rows(mixed, rows, sizes_.value_depth, softmax.factors);
    const std::byte* const next_block = keys.end < task.keys.end ? page_at(keys.end) : next_task;
    for (int64_t key = keys.begin; key < keys.end; key += kPageTokens) {
      const int64_t tokens = std::min(kPageTokens, keys.end - key);
      const MutableRows weights{scratch.scores + key - keys.begin, kKeysInBlock};
      const auto [matrix, scales] = page_.values(page_at(key), tokens, scratch.spare);
      if (scales) scale_columns(simd, weights, rows, tokens, scales);
      multiply({.rows = rows,
                .a = {weights.data, weights.stride},
                .b = matrix,
                .next_b = key + tokens < keys.end ? page_.start_of_values(page_at(key + tokens)) : next_block,
                .is_cold = is_cold,
                .c = mixed,
                .addends = {{mixed.data, mixed.stride}}});
    }
  }
}

// `parts` has the states of the tasks that share the queries, in order.
void PagedAttention::write_results(const Operands& operands, const Task& task, std::span<const float> parts) const {
  const int64_t rows = task.queries.size() * group();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t head = task.kv_head * group() + row % group();
    const float sink = operands.sinks.data ? operands.sinks.data[head * operands.sinks.stride] : -kInfinity;
    float largest = sink;
    for (int64_t part = 0; part < task.parts; ++part) largest = std::max(largest, parts[part * state_floats_ + row]);
    const auto weight_of = [&](float maximum) { return maximum == largest ? 1 : std::exp(maximum - largest); };
    float total = operands.sinks.data ? weight_of(sink) : 0;
    for (int64_t part = 0; part < task.parts; ++part)
      total += weight_of(parts[part * state_floats_ + row]) * parts[part * state_floats_ + rows + row];
    float* const result = operands.output.at(head, task.first_token + task.queries.begin + row / group());
    std::fill_n(result, sizes_.value_depth, 0.0F);
    for (int64_t part = 0; part < task.parts && total != 0; ++part) {
      const float* const state = &parts[part * state_floats_];
      const float* const mixed = state + 2 * rows + row * sizes_.value_depth;
      const float factor = weight_of(state[row]) / total;
      const int64_t count = sizes_.value_depth;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) result[i] += factor * mixed[i];
    }
  }
}

void PagedAttention::run(const Cores& cores, const Operands& operands) const {
  store_shared_keys(cores, operands);
  const std::vector<Task> tasks = cut_into_tasks(operands.batch);
  if (tasks.empty()) return;
  const auto states = std::make_unique_for_overwrite<float[]>((tasks.back().slot + 1) * state_floats_);
  const auto state_of = [&](const Task& task) {
    return std::span(states.get() + task.slot * state_floats_, task.parts * state_floats_);
  };
  cores.threads.for_each(std::ssize(tasks), [&](int64_t index, int worker) {
    const Task& task = tasks[index];
    Scratch scratch = carve(cores.scratch<std::byte>(worker));
    if (task.parts > 1) scratch.state = states.get() + task.slot * state_floats_;
    const Task& next = tasks[std::min<int64_t>(index + 1, std::ssize(tasks) - 1)];
    attend(cores.simd, operands, task, page_of(*next.sequence, next.kv_head, next.keys.begin), scratch);
    if (task.parts == 1) write_results(operands, task, {scratch.state, static_cast<size_t>(state_floats_)});
  });
  for (const Task& task : tasks) {
    if (task.parts > 1 && task.part == 0) write_results(operands, task, state_of(task));
  }
}

}  // namespace ferrule::cpu

// Operators on strings, which hold UTF-8.
#include <re2/re2.h>
#include <utf8proc.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/convert.h"
#include "core/tensor_internals.h"
#include "ops/broadcast.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/standard/families.h"

namespace ferrule {
namespace {

void string_concat_rule(ShapeContext& context) {
  require_class(context, 0, kStrings);
  broadcast_rule(context);
}

void string_concat_kernel(KernelContext& context) {
  using Text = std::string_view;
  // Scratch memory is for one thread.
  map_broadcast<Text, Text, Text>(Threads(), context.input(0), context.input(1), context.output(), [&](Text a, Text b) {
    const std::span<char> text = context.scratch<char>(std::ssize(a) + std::ssize(b));
    std::ranges::copy(b, std::ranges::copy(a, text.begin()).out);
    return Text(text.data(), text.size());
  });
}

// Without a delimiter, runs of white space separate the parts, and none is empty.
std::vector<std::string_view> split(std::string_view text, std::string_view delimiter, int64_t most_splits) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  std::vector<std::string_view> parts;
  while (true) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
      if (text.empty()) return parts;
    }
    size_t end = delimiter.empty() ? text.find_first_of(kSpace) : text.find(delimiter);
    if (std::ssize(parts) == most_splits) end = std::string_view::npos;
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + delimiter.size());
  }
}

void string_split_rule(ShapeContext& context) {
  context.output(1) = {.type = DataType::kInt64, .shape = context.input(0).shape};
  require_class(context, 0, kStrings);
  context.output().shape.emplace(context.shape(0)).push_back(Dim());
}

void string_split_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  std::vector<std::vector<std::string_view>> rows;
  std::vector<int64_t> counts;
  for (const std::string_view text : x.values<std::string_view>()) {
    rows.push_back(
        split(text, context.attributes().text("delimiter", ""), context.attributes().integer("maxsplit", -1)));
    counts.push_back(std::ssize(rows.back()));
  }
  Shape shape = x.shape();
  shape.push_back(counts.empty() ? 0 : std::ranges::max(counts));
  Tensor parts = context.new_tensor(DataType::kString, shape);
  for (int64_t row = 0; row < x.size(); ++row)
    std::ranges::copy(rows[row], parts.mutable_values<std::string_view>().begin() + row * shape.back());
  TensorInternals::own_strings(parts);
  context.set_output(0, std::move(parts));
  context.set_output(1, Tensor::of(x.shape(), counts));
}

enum class Case : uint8_t { kAsItIs, kLower, kUpper };

std::string with_case(std::string_view text, Case wanted) {
  if (wanted == Case::kAsItIs) return std::string(text);
  const auto change = wanted == Case::kLower ? utf8proc_tolower : utf8proc_toupper;
  const char first_changed = wanted == Case::kLower ? 'A' : 'a';
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    // Unicode's tables are ten times slower on ASCII.
    if (const char c = text.front(); static_cast<unsigned char>(c) < 0x80) {
      result += c >= first_changed && c < first_changed + 26 ? static_cast<char>(c ^ ('a' - 'A')) : c;
      text.remove_prefix(1);
      continue;
    }
    utf8proc_int32_t code = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    check(length > 0, "a string is not valid UTF-8");
    std::array<uint8_t, 4> bytes{};
    result.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(change(code), bytes.data()));
    text.remove_prefix(length);
  }
  return result;
}

class Stopwords {
 public:
  explicit Stopwords(const Attributes& attributes) : case_sensitive_(attributes.flag("is_case_sensitive")) {
    const std::string_view locale = attributes.text("locale", "");
    const std::string_view language = locale.substr(0, locale.find_first_of("_-."));
    // Every other language follows Unicode's default case mapping.
    if (language == "tr" || language == "az" || language == "lt") {
      fail(ErrorCode::kUnsupported, "the case rules of the locale '{}' are not supported", locale);
    }
    for (const std::string& word : attributes.texts("stopwords")) words_.insert(key(word));
  }

  bool contains(std::string_view word) const { return !words_.empty() && words_.contains(key(word)); }

 private:
  std::string key(std::string_view word) const {
    return with_case(word, case_sensitive_ ? Case::kAsItIs : Case::kLower);
  }

  bool case_sensitive_;
  std::unordered_set<std::string> words_;
};

void string_normalizer_rule(ShapeContext& context) {
  require_class(context, 0, kStrings);
  context.set_shape(0, context.shape(0).size() == 2 ? Dims{1, Dim()} : Dims(1));
}

void string_normalizer_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  check(x.rank() == 1 || (x.rank() == 2 && x.dim(0) == 1), "the input must have shape [C] or [1,C], not {}", x.shape());
  const auto wanted = static_cast<Case>(context.attributes().choice("case_change_action", {"NONE", "LOWER", "UPPER"}));
  std::vector<std::string> kept;
  for (const std::string_view word : x.values<std::string_view>()) {
    if (context.prepared<Stopwords>().contains(word)) continue;
    kept.push_back(with_case(word, wanted));
  }
  if (kept.empty()) kept.emplace_back();
  Shape shape = x.shape();
  shape.back() = std::ssize(kept);
  context.set_output(0, Tensor::of(shape, kept));
}

std::shared_ptr<const void> prepare_pattern(const Attributes& attributes) {
  auto pattern = std::make_shared<RE2>(std::string(attributes.text("pattern")), RE2::Quiet);
  if (!pattern->ok()) fail(ErrorCode::kInvalidModel, "the pattern is not valid: {}", pattern->error());
  return pattern;
}

void regex_rule(ShapeContext& context) {
  context.set_type(0, DataType::kBool);
  require_class(context, 0, kStrings);
  same_shape_rule(context);
}

void regex_kernel(KernelContext& context) {
  bool* matches = context.output().mutable_values<bool>().data();
  for (const std::string_view text : context.input(0).values<std::string_view>()) {
    *matches++ = RE2::FullMatch({text.data(), text.size()}, context.prepared<RE2>());
  }
}

// The n-grams that TfIdfVectorizer counts, as a trie whose root is node 0.
class NGrams {
 public:
  explicit NGrams(const Attributes& attributes)
      : spellings_(attributes.texts("pool_strings").begin(), attributes.texts("pool_strings").end()) {
    const std::span<const int64_t> numbers = attributes.integers("pool_int64s");
    std::vector<int64_t> pool(numbers.begin(), numbers.end());
    for (const std::string& word : spellings_) {
      pool.push_back(words_.try_emplace(word, std::ssize(words_)).first->second);
    }
    const std::span<const int64_t> starts = attributes.integers("ngram_counts");
    const std::span<const int64_t> columns = attributes.integers("ngram_indexes");
    const std::span<const float> given_weights = attributes.reals("weights");
    check(!columns.empty() && std::ranges::min(columns) >= 0, "attribute 'ngram_indexes' must hold output positions");
    check(given_weights.empty() || given_weights.size() == columns.size(), "there must be a weight for each n-gram");
    width = checked_add(std::ranges::max(columns), 1);
    size_t gram = 0;
    for (int64_t n = 1; n <= std::ssize(starts); ++n) {
      const int64_t end = n < std::ssize(starts) ? starts[n] : std::ssize(pool);
      check(starts[n - 1] >= 0 && starts[n - 1] <= end && end <= std::ssize(pool) && (end - starts[n - 1]) % n == 0,
            "attribute 'ngram_counts' does not fit the pool");
      for (int64_t first = starts[n - 1]; first < end; first += n, ++gram) {
        check(gram < columns.size(), "the pool has more n-grams than 'ngram_indexes'");
        int64_t node = 0;
        for (const int64_t token : std::span(pool).subspan(first, n)) {
          node = children_.try_emplace({node, token}, std::ssize(children_) + 1).first->second;
        }
        entries.resize(children_.size() + 1);
        entries[node] = {columns[gram], given_weights.empty() ? 1 : given_weights[gram]};
      }
    }
  }

  bool has_words() const { return !words_.empty(); }
  int64_t token_of(std::string_view word) const { return find(words_, word); }
  /// Negative if no n-gram goes on so.
  int64_t child(int64_t node, int64_t token) const { return find(children_, std::pair(node, token)); }

  struct Entry {
    int64_t column = -1;  // Negative where no n-gram ends.
    float weight = 0;
  };
  std::vector<Entry> entries;
  int64_t width;

 private:
  static int64_t find(const auto& map, const auto& key) {
    const auto found = map.find(key);
    return found == map.end() ? -1 : found->second;
  }

  using Step = std::pair<int64_t, int64_t>;  // A node and a token.
  struct StepHash {
    size_t operator()(const Step& step) const noexcept {
      return static_cast<size_t>(step.first) * 0x9E3779B1U + static_cast<size_t>(step.second);
    }
  };

  std::vector<std::string> spellings_;
  std::unordered_map<std::string_view, int64_t> words_;
  std::unordered_map<Step, int64_t, StepHash> children_;
};

void tf_idf_rule(ShapeContext& context) {
  context.set_type(0, DataType::kFloat32);
  require_class(context, 0, context.prepared<NGrams>().has_words() ? kStrings : kIntegers);
  Dims shape = context.shape(0);
  check(shape.size() == 1 || shape.size() == 2, "the input must have rank 1 or 2, but its shape is {}", shape);
  shape.back() = context.prepared<NGrams>().width;
  context.set_shape(0, std::move(shape));
}

void tf_idf_kernel(KernelContext& context) {
  const Attributes& attributes = context.attributes();
  const auto& grams = context.prepared<NGrams>();
  const Tensor& x = context.input(0);
  Tensor all_tokens = context.scratch_tensor(DataType::kInt64, x.shape());
  const std::span<int64_t> tokens = all_tokens.mutable_values<int64_t>();
  if (!grams.has_words()) store(x, all_tokens);
  const int64_t length = x.dim(-1);
  const int64_t shortest = count_attribute(attributes, "min_gram_length");
  const int64_t longest = count_attribute(attributes, "max_gram_length");
  const int64_t widest_step = std::clamp<int64_t>(attributes.integer("max_skip_count"), 0, length) + 1;
  enum class Mode : uint8_t { kTf, kIdf, kTfIdf };
  const auto mode = static_cast<Mode>(attributes.choice("mode", {"TF", "IDF", "TFIDF"}));
  const std::span<float> results = context.output().mutable_values<float>();
  for_each_item(context, std::ssize(results) / grams.width, 32 * length + grams.width / 8,
                [&](int64_t row, int /*worker*/) {
                  const std::span<int64_t> own = tokens.subspan(row * length, length);
                  const std::span<float> y = results.subspan(row * grams.width, grams.width);
                  if (grams.has_words()) {
                    std::ranges::transform(x.values<std::string_view>().subspan(row * length, length), own.begin(),
                                           [&](std::string_view word) { return grams.token_of(word); });
                  }
                  std::ranges::fill(y, 0.0F);
                  for (int64_t first = 0; first < length; ++first) {
                    for (int64_t step = 1; step <= widest_step; ++step) {
                      for (int64_t n = 1, node = 0; n <= longest && first + (n - 1) * step < length; ++n) {
                        node = grams.child(node, own[first + (n - 1) * step]);
                        if (node < 0) break;
                        const auto [column, weight] = grams.entries[node];
                        // A single token has nothing to skip, so it counts only once.
                        if (column < 0 || n < shortest || (n == 1 && step > 1)) continue;
                        y[column] = (mode == Mode::kIdf ? 0 : y[column]) + (mode == Mode::kTf ? 1 : weight);
                      }
                    }
                  }
                });
}

}  // namespace

void add_text_ops(Registry& registry) {
  registry.add({.name = "RegexFullMatch",
                .attributes = "pattern",
                .shape_rule = regex_rule,
                .kernel = regex_kernel,
                .prepare = prepare_pattern});
  registry.add({.name = "StringConcat", .inputs = 2, .shape_rule = string_concat_rule, .kernel = string_concat_kernel});
  registry.add({.name = "StringNormalizer",
                .attributes = "case_change_action is_case_sensitive locale stopwords",
                .shape_rule = string_normalizer_rule,
                .kernel = string_normalizer_kernel,
                .traits = kDynamic,
                .prepare = prepare_as<Stopwords>});
  registry.add({.name = "StringSplit",
                .outputs = {1, 2},
                .attributes = "delimiter maxsplit",
                .shape_rule = string_split_rule,
                .kernel = string_split_kernel,
                .traits = kDynamic});
  registry.add({.name = "TfIdfVectorizer",
                .attributes = "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
                              "pool_int64s pool_strings weights",
                .shape_rule = tf_idf_rule,
                .kernel = tf_idf_kernel,
                .prepare = prepare_as<NGrams>});
}

}  // namespace ferrule

// The Tokenizer with which exports of scikit-learn's text vectorizers begin.
#include <re2/re2.h>

#include <algorithm>
#include <deque>

#include "core/tensor_internals.h"
#include "ops/contrib/families.h"
#include "ops/input_checks.h"
#include "ops/kernel_tools.h"
#include "ops/shape_context.h"

namespace ferrule {
namespace {

using Tokens = std::vector<std::string_view>;

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) != 0x80; }

// Where the UTF-8 character after the one at `position` starts.
size_t next_character(std::string_view text, size_t position) {
  for (++position; position < text.size() && !starts_character(text[position]);) ++position;
  return position;
}

// The leftmost match that starts at `from` or later, as [begin, end).
std::optional<std::pair<size_t, size_t>> find(const RE2& pattern, std::string_view text, size_t from) {
  re2::StringPiece match;
  if (from >= text.size() ||
      !pattern.Match({text.data(), text.size()}, from, text.size(), RE2::UNANCHORED, &match, 1)) {
    return std::nullopt;
  }
  const auto begin = static_cast<size_t>(match.data() - text.data());
  return {{begin, begin + match.size()}};
}

class Tokenizer {
 public:
  explicit Tokenizer(const Attributes& attributes) : least_characters_(count_attribute(attributes, "mincharnum")) {
    const std::span<const std::string> separators = attributes.texts("separators");
    const std::string_view token = attributes.text("tokenexp", "");
    if (separators.empty() == token.empty()) {
      fail(ErrorCode::kInvalidModel, "exactly one of the attributes 'separators' and 'tokenexp' must be given");
    }
    if (token == "." || (separators.size() == 1 && separators[0].empty())) {
      add_pattern("(?s).");
    } else if (separators.empty()) {
      add_pattern(token);
    } else {
      separates_ = true;
      for (const std::string& separator : separators) add_pattern(separator);
    }
  }

  Tokens tokens_of(std::string_view text) const {
    if (!separates_) return matches_in(text);
    Tokens tokens{text};
    for (const RE2& separator : patterns_) {
      for (const std::string_view piece : std::exchange(tokens, {})) split(piece, separator, tokens);
    }
    return tokens;
  }

 private:
  void add_pattern(std::string_view text) {
    RE2::Options options(RE2::Quiet);
    options.set_longest_match(true);
    const RE2& pattern = patterns_.emplace_back(std::string(text), options);
    if (!pattern.ok()) fail(ErrorCode::kInvalidModel, "the pattern '{}' is not valid: {}", text, pattern.error());
  }

  bool keep_if_long_enough(std::string_view token, Tokens& tokens) const {
    if (std::ranges::count_if(token, starts_character) < least_characters_) return false;
    tokens.push_back(token);
    return true;
  }

  Tokens matches_in(std::string_view text) const {
    Tokens tokens;
    for (size_t from = 0; const auto match = find(patterns_.front(), text, from);) {
      const auto [begin, end] = *match;
      from = keep_if_long_enough(text.substr(begin, end - begin), tokens) ? end : next_character(text, begin);
    }
    return tokens;
  }

  void split(std::string_view text, const RE2& separator, Tokens& tokens) const {
    size_t start = 0;
    for (size_t from = 0; const auto match = find(separator, text, from);) {
      const auto [begin, end] = *match;
      from = end > begin ? end : next_character(text, begin);
      if (end == begin) continue;
      keep_if_long_enough(text.substr(start, begin - start), tokens);
      start = end;
    }
    keep_if_long_enough(text.substr(start), tokens);
  }

  int64_t least_characters_;
  bool separates_ = false;
  std::deque<RE2> patterns_;
};

void tokenizer_rule(ShapeContext& context) {
  require_class(context, 0, kStrings);
  const Dims& input = context.shape(0);
  check(input.size() == 1 || input.size() == 2, "the input must have shape [C] or [N,C], not {}", input);
  // An input without elements keeps its shape, so an open size leaves even the rank open.
  const Dim count = product(input);
  if (!count.is_constant()) return;
  Dims& shape = context.output().shape.emplace(input);
  if (count != 0) shape.push_back(Dim());
}

void tokenizer_kernel(KernelContext& context) {
  const Tensor& x = context.input(0);
  check(x.rank() == 1 || x.rank() == 2, "the input must have shape [C] or [N,C], not {}", x.shape());
  if (x.size() == 0) return context.set_output(0, x);
  constexpr int64_t kStepsOfAText = 2048;
  std::vector<Tokens> rows(x.size());
  for_each_item(context, x.size(), kStepsOfAText, [&](int64_t row, int /*worker*/) {
    rows[row] = context.prepared<Tokenizer>().tokens_of(x.values<std::string_view>()[row]);
  });
  int64_t width = 0;
  for (const Tokens& row : rows) width = std::max<int64_t>(width, std::ssize(row));
  // A result without any token has no marks either.
  const bool marks = context.attributes().flag("mark") && width > 0;
  if (marks) width += 2;
  Shape shape = x.shape();
  shape.push_back(width);
  Tensor y = context.new_tensor(DataType::kString, shape);
  auto next = y.mutable_values<std::string_view>().begin();
  for (Tokens& row : rows) {
    if (marks) {
      row.insert(row.begin(), "\x02");
      row.emplace_back("\x03");
    }
    row.resize(width, context.attributes().text("pad_value"));
    next = std::ranges::copy(row, next).out;
  }
  TensorInternals::own_strings(y);
  context.set_output(0, std::move(y));
}

}  // namespace

void add_contrib_tokenizer_ops(Registry& registry) {
  registry.add({.domain = kMicrosoftDomain,
                .name = "Tokenizer",
                .attributes = "mark mincharnum pad_value separators tokenexp",
                .shape_rule = tokenizer_rule,
                .kernel = tokenizer_kernel,
                .traits = kDynamic,
                .prepare = prepare_as<Tokenizer>});
}

}  // namespace ferrule

#include "core/format.h"

#include <fmt/args.h>
#include <fmt/format.h>

namespace ferrule {

FormatArgument::FormatArgument(std::string_view text) : value(std::string(text)) {}
FormatArgument::FormatArgument(const char* text) : value(std::string(text)) {}
FormatArgument::FormatArgument(const std::string& text) : value(text) {}
FormatArgument::~FormatArgument() = default;

std::string format_arguments(std::string_view pattern, std::initializer_list<FormatArgument> arguments) {
  fmt::dynamic_format_arg_store<fmt::format_context> store;
  for (const FormatArgument& argument : arguments) {
    std::visit([&](const auto& value) { store.push_back(value); }, argument.value);
  }
  return fmt::vformat(pattern, store);
}

}  // namespace ferrule

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "core/format.h"
#include "ops/registry.h"

namespace ferrule {
namespace {

std::string wrapped(const std::vector<std::string>& words) {
  constexpr size_t kWidth = 120;
  std::vector<std::string> lines{words.front()};
  for (const std::string& word : std::span(words).subspan(1)) {
    lines.back() += ",";
    if (lines.back().size() + word.size() + 2 > kWidth) {
      lines.push_back(word);
    } else {
      lines.back() += " " + word;
    }
  }
  return join(lines, "\n");
}

std::string list_of_operators() {
  std::map<std::string_view, std::vector<std::string>> names;
  for (const OpDef* def : Registry::instance().all()) {
    // The optimizer's own operators are not for models to use.
    if (def->domain.find("ferrule") != std::string_view::npos) continue;
    names[def->domain.empty() ? "ai.onnx" : def->domain].push_back(
        format_text("{}{}", def->name, def->expand && !def->needs_expansion ? "\\*" : ""));
  }
  return join(names, "",
              [](const auto& entry) { return format_text("\n### {}\n\n{}\n", entry.first, wrapped(entry.second)); });
}

TEST(OperatorManual, ListsWhatIsRegistered) {
  constexpr std::string_view kMarker = "<!-- generated -->\n";
  const std::filesystem::path path = std::filesystem::path(FERRULE_SOURCE_DIR) / "docs/operators.md";
  const std::string manual = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  const size_t marker = manual.find(kMarker);
  ASSERT_NE(marker, std::string::npos) << path;
  const std::string current = manual.substr(0, marker + kMarker.size()) + list_of_operators();
  if (std::getenv("FERRULE_UPDATE_DOCS") != nullptr) std::ofstream(path) << current;
  EXPECT_EQ(manual, current) << "set FERRULE_UPDATE_DOCS=1 and run this test to bring " << path << " up to date";
}

}  // namespace
}  // namespace ferrule

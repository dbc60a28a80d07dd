#include "io/mistaken_files.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/check.h"
#include "core/os/paths.h"
#include "io/text.h"

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view mark;
  std::string_view explanation;

  bool is_in(std::string_view bytes) const { return bytes.substr(std::min(offset, bytes.size())).starts_with(mark); }
};

constexpr Signature kLfsPointer{0, "version https://git-lfs",
                                "it is a Git LFS pointer; fetch the file itself with 'git lfs pull'"};
constexpr std::string_view kPickle = "it is a Python pickle, as PyTorch and scikit-learn write; export it to ONNX";
constexpr auto kSignatures = std::to_array<Signature>({
    kLfsPointer,
    {0, "PK\x03\x04", "it is a zip archive; unpack it, or if PyTorch or Keras wrote it, export the model to ONNX"},
    {0, "\x1F\x8B", "it is compressed with gzip; unpack it"},
    {257, "ustar", "it is a tar archive; unpack it"},
    {4, "\0\0\0\0{\""sv, "it is a safetensors file, which holds only weights; export the model to ONNX"},
    {0, "\x80\x02", kPickle},
    {0, "\x80\x03", kPickle},
    {0, "\x80\x04", kPickle},
    {0, "\x80\x05", kPickle},
    {0, "\x89HDF", "it is an HDF5 file, as Keras writes; export the model to ONNX"},
    {0, "GGUF", "it is in the GGUF format; get the model as ONNX"},
    {4, "TFL3", "it is in the TensorFlow Lite format; convert it to ONNX"},
    {4, "ORTM", "it is in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {0, "\xFF\xFE", "it is UTF-16 text, which PowerShell's > makes of any download; download it again without that"},
});

std::optional<std::string> explain_text(std::string_view start) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const auto is_binary = [&](char byte) {
    return static_cast<uint8_t>(byte) < ' ' && kSpaces.find(byte) == std::string_view::npos;
  };
  if (std::ranges::any_of(start, is_binary)) return std::nullopt;
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  start.remove_prefix(std::min(start.find_first_not_of(kSpaces), start.size()));
  if (start.find("ir_version") != std::string_view::npos)
    return "it is a model written as text; save it in the binary form with the onnx package";
  if (start.starts_with('<')) return "it is a web page or other markup; download the model itself, by its direct link";
  if (start.empty() || static_cast<uint8_t>(start[0]) > '~') return std::nullopt;
  constexpr size_t kLongestExcerpt = 60;
  return format_text("it is text, which begins '{}'; name or download the .onnx file itself",
                     start.substr(0, std::min(start.find_first_of("\r\n"), kLongestExcerpt)));
}

// The likeliest first. Repositories of models keep their exports in a folder named onnx.
std::vector<fs::path> models_in(const fs::path& folder) {
  std::vector<fs::path> models;
  for (const fs::path& place : {folder, folder / "onnx"}) {
    std::error_code error;
    for (fs::directory_iterator entry(place, error), end; !error && entry != end; entry.increment(error)) {
      if (lowercase(path_text(entry->path().extension())) == ".onnx") models.push_back(entry->path());
    }
  }
  std::ranges::sort(models, {}, [](const fs::path& path) { return std::pair(path.filename() != "model.onnx", path); });
  return models;
}

}  // namespace

void refuse_lfs_pointer(std::string_view bytes) { check(!kLfsPointer.is_in(bytes), "{}", kLfsPointer.explanation); }

std::optional<std::string> explain_mistaken_model(std::string_view bytes) {
  if (bytes.empty()) return "it is empty; download or export it again";
  for (const Signature& signature : kSignatures) {
    if (signature.is_in(bytes)) return std::string(signature.explanation);
  }
  return explain_text(bytes.substr(0, kTellingBytes));
}

std::string explain_mistaken_folder(const fs::path& folder) {
  const std::vector<fs::path> models = models_in(folder);
  if (models.empty()) return "it is a folder, and has no .onnx file; name a model's file, or export the model to ONNX";
  return format_text("it is a folder; name the .onnx file, such as '{}'", path_text(models[0]));
}

}  // namespace ferrule

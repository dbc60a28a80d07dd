#include "io/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>

#include "core/check.h"
#include "core/function_ref.h"
#include "core/scope_exit.h"

namespace ferrule {
namespace {

constexpr std::string_view kGzipMark = "\x1F\x8B";

// Streams the member at the start of `input` to `take`, a small piece at a time. Returns what follows it.
std::string_view inflate_member(std::string_view input, FunctionRef<void(std::string_view)> take) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  const ScopeExit cleanup([&] { inflateEnd(&stream); });
  std::array<char, 32 << 10> piece;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = std::min<size_t>(input.size(), UINT_MAX);
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    check(status == Z_OK || status == Z_STREAM_END, "the compressed data is damaged or cut short");
    input.remove_prefix(reinterpret_cast<const char*>(stream.next_in) - input.data());
    take({piece.data(), piece.size() - stream.avail_out});
  }
  return input;
}

// `cat a.gz b.gz` and bgzip make files of several members. Archivers may pad each with zeros.
void inflate_members(std::string_view file, FunctionRef<void(std::string_view)> take) {
  while (!file.empty()) {
    check(file.starts_with(kGzipMark), "its last {} bytes are not gzip data", file.size());
    file = inflate_member(file, take);
    file.remove_prefix(std::min(file.find_first_not_of('\0'), file.size()));
  }
}

}  // namespace

// The first pass only counts, so a file that is refused has taken no memory.
std::string gunzipped(std::string bytes) {
  if (!bytes.starts_with(kGzipMark)) return bytes;
  const size_t limit = std::max(bytes.size() * kMostGzipExpansion, kGzipBytesAlwaysAllowed);
  size_t size = 0;
  inflate_members(bytes, [&](std::string_view piece) {
    size += piece.size();
    check(size <= limit,
          "it expands to more than {} bytes, the limit for a gzip file of its size; unpack it first if you trust it",
          limit);
  });
  std::string contents;
  contents.reserve(size);
  inflate_members(bytes, [&](std::string_view piece) { contents += piece; });
  return contents;
}

}  // namespace ferrule

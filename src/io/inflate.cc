#include "io/inflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>

#include "core/check.h"
#include "core/scope_exit.h"

namespace ferrule {

std::string_view inflate_stream(std::string_view input, DeflateWrapper wrapper,
                                FunctionRef<void(std::string_view)> take) {
  constexpr int kWithGzipHeader = 16;
  z_stream stream{};
  if (inflateInit2(&stream, wrapper == DeflateWrapper::kGzip ? MAX_WBITS + kWithGzipHeader : -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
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

}  // namespace ferrule

// Engine files whose checksums are right, as anyone can make them, through the build and a run.
#include "core/hash.h"
#include "engine_file/engine_format.h"
#include "fuzzing.h"
#include "io/little_endian.h"
#include "models.h"

using namespace ferrule;

namespace {

using engine_file::Header;

// The file with one of its sections changed.
std::string mutated_file(std::string_view file, std::minstd_rand& random) {
  const Header old = Header::parse(file);
  check(old.file_size() == file.size(), "the header does not fit the file");
  std::string sections[] = {std::string(old.description.in(file)), std::string(old.model.in(file)),
                            std::string(old.weights.in(file)), std::string(old.cache.in(file))};
  std::string& chosen = sections[random() % std::size(sections)];
  chosen = fuzz::mutated(chosen, random);
  sections[3].resize(sections[3].size() / kBufferAlignment * kBufferAlignment);

  const Header header =
      Header::for_sizes(sections[0].size(), sections[1].size(), sections[2].size(), sections[3].size());
  StringSink result;
  result.write(header.encode());
  const engine_file::Section places[] = {header.description, header.model, header.weights, header.cache};
  for (size_t i = 0; i < std::size(sections); ++i) {
    result.pad_to(places[i].offset);
    result.write(sections[i]);
  }
  for (uint64_t offset = 0; offset < header.checksums.offset; offset += engine_file::kChunkBytes) {
    const std::string_view chunk =
        std::string_view(result.text).substr(0, header.checksums.offset).substr(offset, engine_file::kChunkBytes);
    result.write(little_endian(hash_of(chunk), engine_file::kChecksumBytes));
  }
  return result.text;
}

}  // namespace

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  std::string file;
  // Now and then the header, or a checksum, is what changes.
  if (random() % 16 != 0) fuzz::attempt([&] { file = mutated_file(fuzz::text_of(data, size), random); });
  return file.empty() ? LLVMFuzzerMutate(data, size, capacity) : file.copy(reinterpret_cast<char*>(data), capacity);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  fuzz::load_and_run(fuzz::text_of(data, size));
  return 0;
}

#include "fuzzing.h"
#include "io/csv.h"
#include "io/encoding.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string names[] = {"b", "a"};
  const Logger silent{.threshold = Severity::kError};
  for (CsvOptions options : {CsvOptions(), CsvOptions{.has_header = size % 2 == 0, .decimal_mark = ','},
                             CsvOptions{.content = static_cast<CsvContent>(1 + size % 3)}}) {
    options.logger = silent;
    fuzz::attempt([&] {
      const CsvTable table(decode_text(fuzz::text_of(data, size), {.logger = silent}), options);
      for (const DataType type :
           {DataType::kFloat32, DataType::kInt8, DataType::kUInt64, DataType::kBool, DataType::kString}) {
        fuzz::attempt([&] { format_csv(table.to_tensor(type)); });
        fuzz::attempt([&] { table.to_tensor(type, names); });
      }
    });
  }
  return 0;
}

#include "fuzzing.h"
#include "io/csv.h"

using namespace ferrule;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string names[] = {"b", "a"};
  for (const CsvOptions& options : {CsvOptions(), CsvOptions{.has_header = size % 2 == 0, .decimal_mark = ','}}) {
    fuzz::attempt([&] {
      const CsvTable table(fuzz::text_of(data, size), options);
      for (const DataType type :
           {DataType::kFloat32, DataType::kInt8, DataType::kUInt64, DataType::kBool, DataType::kString}) {
        fuzz::attempt([&] { format_csv(table.to_tensor(type)); });
        fuzz::attempt([&] { table.to_tensor(type, names); });
      }
    });
  }
  return 0;
}

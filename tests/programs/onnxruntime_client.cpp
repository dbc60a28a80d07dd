// Uses ONNX Runtime's own C++ header, and prints what it finds. Both libraries must make it print the same.
#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <future>
#include <iostream>
#include <thread>

namespace {

Ort::AllocatorWithDefaultOptions allocator;

template <class Range>
void print(const std::string& label, const Range& items) {
  std::cout << label << ':';
  for (const auto& item : items) std::cout << " [" << item << ']';
  std::cout << '\n';
}

template <class T>
void print_tensor(const std::string& label, const Ort::Value& tensor) {
  const auto info = tensor.GetTensorTypeAndShapeInfo();
  print(label + " of type " + std::to_string(info.GetElementType()), info.GetShape());
  print(label, std::vector(tensor.GetTensorData<T>(), tensor.GetTensorData<T>() + info.GetElementCount()));
}

template <class Call>
void print_failure(const std::string& label, Call call) {
  try {
    call();
    std::cout << label << " succeeds\n";
  } catch (const Ort::Exception& error) {
    std::cout << label << " fails with " << error.GetOrtErrorCode() << '\n';
  }
}

template <class T>
Ort::Value borrow(std::vector<T>& values, const std::vector<int64_t>& shape) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor<T>(memory, values.data(), values.size(), shape.data(), shape.size());
}

void describe(const Ort::Session& session) {
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    const Ort::TypeInfo type = session.GetInputTypeInfo(i);
    print(session.GetInputNameAllocated(i, allocator).get(), type.GetTensorTypeAndShapeInfo().GetShape());
    print("names", type.GetTensorTypeAndShapeInfo().GetSymbolicDimensions());
  }
  print("outputs", session.GetOutputNames());
  const Ort::ModelMetadata metadata = session.GetModelMetadata();
  std::cout << metadata.GetProducerNameAllocated(allocator).get() << ' '
            << metadata.GetGraphNameAllocated(allocator).get() << ' ' << metadata.GetVersion() << ' '
            << !metadata.LookupCustomMetadataMapAllocated("absent", allocator) << '\n';
  for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator))
    std::cout << key.get() << '=' << metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get() << '\n';
}

void tensors(Ort::Env& environment) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableCpuMemArena().DisableMemPattern();
  options.AddConfigEntry("some.key", "some value")
      .EnableProfiling("profile")
      .SetOptimizedModelFilePath("optimized.onnx");
  std::cout << options.GetConfigEntry("some.key") << ' ' << options.HasConfigEntry("absent") << '\n';
  Ort::Session session(environment, "sum.onnx", options.Clone());
  describe(session);

  std::vector<float> a{1, 2, 3, 4}, b{0.5, 10}, product(4);
  const Ort::Value inputs[] = {borrow(a, {2, 2}), borrow(b, {2, 1})};
  const char* const names[] = {"a", "b", "sum", "product", "absent"};
  Ort::Value outputs[] = {Ort::Value(nullptr), borrow(product, {2, 2})};
  session.Run({}, names, inputs, 2, names + 2, outputs, 2);
  print_tensor<float>("sum", outputs[0]);
  print("product", product);
  std::cout << outputs[0].At<float>({1, 0}) << ' ' << outputs[0].GetTensorSizeInBytes() << '\n';
  print_failure("an unknown output", [&] { session.Run({}, names, inputs, 2, names + 4, 1); });
  print_failure("a short buffer", [&] { borrow(a, {5}); });
  print_failure("a missing file", [&] { Ort::Session(environment, "absent.onnx", {}); });
  print_failure("a damaged model", [&] { Ort::Session(environment, "damaged", 7, {}); });

  Ort::IoBinding binding(session);
  binding.BindInput("a", borrow(a, {2, 2}));
  binding.BindInput("b", borrow(b, {1, 2}));
  binding.BindOutput("product", outputs[1]);
  binding.BindOutput("sum", Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU));
  a[0] = 100;
  session.Run({}, binding);
  print("bound", binding.GetOutputNames());
  print("product", product);
  print_tensor<float>("sum", binding.GetOutputValues()[1]);

  std::cout << std::filesystem::exists(session.EndProfilingAllocated(allocator).get()) << '\n';
  Ort::SessionOptions fixed;
  fixed.AddFreeDimensionOverrideByName("N", 3);
  const Ort::TypeInfo type = Ort::Session(environment, "optimized.onnx", fixed).GetInputTypeInfo(0);
  print("fixed", type.GetTensorTypeAndShapeInfo().GetShape());
}

void other_kinds(Ort::Env& environment) {
  Ort::Session session(environment, "kinds.onnx", {});
  const Ort::TypeInfo type = session.GetOutputTypeInfo(3);
  const Ort::TypeInfo item = type.GetSequenceTypeInfo().GetSequenceElementType();
  std::cout << type.GetONNXType() << ' ' << item.GetONNXType() << ' ' << item.GetMapTypeInfo().GetMapKeyType() << ' '
            << item.GetMapTypeInfo().GetMapValueType().GetTensorTypeAndShapeInfo().GetElementType() << '\n';

  const int64_t three = 3;
  const char* const words[] = {"grün", "", "x"};
  std::vector<int64_t> counts{3, -1};
  std::vector<float> scores{0.25, 0.75};
  Ort::Value inputs[] = {Ort::Value::CreateTensor(allocator, &three, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING),
                         borrow(counts, {2}), borrow(scores, {1, 2})};
  inputs[0].FillStringTensor(words, 3);
  inputs[0].FillStringTensorElement("yz", 2);
  const char* const names[] = {"text", "count", "scores", "doubled", "negated", "maps"};
  const std::vector<Ort::Value> outputs = session.Run({}, names, inputs, 3, names + 3, 3);
  std::string joined(outputs[0].GetStringTensorDataLength(), '?');
  std::vector<size_t> offsets(3);
  outputs[0].GetStringTensorContent(joined.data(), joined.size(), offsets.data(), 3);
  print(joined + ' ' + outputs[0].GetStringTensorElement(2), offsets);
  print_tensor<int64_t>("negated", outputs[1]);
  const Ort::Value map = outputs[2].GetValue(0, allocator);
  std::cout << outputs[2].GetCount() << ' ' << map.GetCount() << ' ' << map.GetTypeInfo().GetONNXType() << '\n';
  print_tensor<int64_t>("keys", map.GetValue(0, allocator));
  print_tensor<float>("values", map.GetValue(1, allocator));

  std::vector<int64_t> keys{1, 2};
  std::vector<Ort::Value> items;
  items.push_back(Ort::Value::CreateMap(borrow(keys, {2}), borrow(scores, {2})));
  print_tensor<float>("made", Ort::Value::CreateSequence(items).GetValue(0, allocator).GetValue(1, allocator));
}

void termination(Ort::Env& environment) {
  Ort::SessionOptions two_threads;
  two_threads.SetIntraOpNumThreads(2);
  Ort::Session session(environment, "endless.onnx", two_threads);
  std::vector<float> x{1};
  const Ort::Value input = borrow(x, {1});
  Ort::Value output(nullptr);
  const char* const names[] = {"x", "y"};
  Ort::RunOptions options;
  std::promise<OrtErrorCode> ended;
  const auto callback = [](void* promise, OrtValue**, size_t, OrtStatus* status) {
    static_cast<std::promise<OrtErrorCode>*>(promise)->set_value(Ort::Status(status).GetErrorCode());
  };
  session.RunAsync(options, names, &input, 1, names + 1, &output, 1, callback, &ended);
  std::cout << options.SetRunTag("tag").SetTerminate().GetRunTag() << " ends with " << ended.get_future().get() << '\n';
}

}  // namespace

int main() {
  Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "client");
  std::cerr << Ort::GetBuildInfoString() << '\n';
  tensors(environment);
  other_kinds(environment);
  termination(environment);
}

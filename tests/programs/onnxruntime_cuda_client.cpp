// Uses a GPU through ONNX Runtime's own C++ header. Its argument is the number of that GPU.
#include <onnxruntime_cxx_api.h>

#include <iostream>

namespace {

void print(const Ort::Env& environment, const std::string& label, const Ort::Value& value) {
  const Ort::ConstMemoryInfo place = value.GetTensorMemoryInfo();
  const std::vector<int64_t> shape = value.GetTensorTypeAndShapeInfo().GetShape();
  Ort::Value copy = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  const OrtValue* const source = value;
  OrtValue* const target = copy;
  Ort::ThrowOnError(Ort::GetApi().CopyTensors(environment, &source, &target, nullptr, 1));
  std::cout << label << " on " << place.GetAllocatorName() << ' ' << place.GetDeviceId() << ": "
            << copy.GetTensorData<float>()[0] << ' ' << copy.GetTensorData<float>()[1] << '\n';
}

}  // namespace

int main(int, char** argv) try {
  const Ort::Env environment;
  const int ordinal = std::stoi(argv[1]);
  std::cout << Ort::GetAvailableProviders().front() << '\n';
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", argv[1]}, {"cudnn_conv_algo_search", "HEURISTIC"}});
  Ort::SessionOptions options;
  options.AppendExecutionProvider_CUDA_V2(*cuda);
  Ort::Session session(environment, "sum.onnx", options);
  const std::string output = session.GetOutputNames().front();

  const auto on_host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::MemoryInfo on_gpu("Cuda", OrtArenaAllocator, ordinal, OrtMemTypeDefault);
  std::array<float, 2> numbers{1, 2};
  const std::array<int64_t, 2> shape{1, 2};
  Ort::Value a = Ort::Value::CreateTensor(on_host, numbers.data(), 2, shape.data(), 2);
  const std::array<int64_t, 2> single{1, 1};
  Ort::Value b = Ort::Value::CreateTensor(on_host, numbers.data(), 1, single.data(), 2);

  Ort::IoBinding binding(session);
  binding.BindInput("a", a);
  binding.BindInput("b", b);
  binding.BindOutput(output.c_str(), on_gpu);
  session.Run({}, binding);
  std::vector<Ort::Value> first = binding.GetOutputValues();
  print(environment, "made", first[0]);

  Ort::Allocator allocator(session, on_gpu);
  Ort::MemoryAllocation memory = allocator.GetAllocation(sizeof(numbers));
  const Ort::Value given = Ort::Value::CreateTensor(on_gpu, static_cast<float*>(memory.get()), 2, shape.data(), 2);
  binding.BindInput("a", first[0]);
  binding.BindOutput(output.c_str(), given);
  binding.SynchronizeInputs();
  session.Run({}, binding);
  print(environment, "given", given);

  OrtCUDAProviderOptions older;
  older.device_id = ordinal;
  Ort::SessionOptions older_options;
  older_options.AppendExecutionProvider_CUDA(older);
  Ort::Session other(environment, "sum.onnx", older_options);
  const std::array<const char*, 3> names{"a", "b", output.c_str()};
  const std::array<Ort::Value, 2> inputs{std::move(first[0]), std::move(b)};
  print(environment, "returned", other.Run({}, names.data(), inputs.data(), 2, &names[2], 1)[0]);
} catch (const Ort::Exception& error) {
  std::cout << error.what() << '\n';
}

// Makes the calls that other languages' bindings make, in their order, through the plain table. Both libraries must
// make it print the same. Its argument is a library of operators.
#include <onnxruntime_c_api.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

const OrtApi* api = nullptr;

/// Releases the status.
int code_of(OrtStatus* status) {
  if (status == nullptr) return 0;
  const int code = api->GetErrorCode(status);
  api->ReleaseStatus(status);
  return code;
}

void ok(OrtStatus* status) {
  if (status == nullptr) return;
  std::cerr << api->GetErrorMessage(status) << '\n';
  std::exit(1);
}

/// What a function leaves behind its last argument.
template <class Result, class Function, class... Args>
Result get(Function function, Args... arguments) {
  Result result{};
  ok(function(arguments..., &result));
  return result;
}

template <class... Items>
void print(const Items&... items) {
  ((std::cout << items << ' '), ...) << '\n';
}

OrtAllocator* allocator() { return get<OrtAllocator*>(api->GetAllocatorWithDefaultOptions); }

OrtValue* tensor_over(std::vector<float>& values, std::vector<int64_t> shape) {
  auto* const memory = get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtArenaAllocator, OrtMemTypeDefault);
  auto* const tensor =
      get<OrtValue*>(api->CreateTensorWithDataAsOrtValue, memory, values.data(), values.size() * sizeof(float),
                     shape.data(), shape.size(), ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  api->ReleaseMemoryInfo(memory);
  return tensor;
}

void print_and_release(OrtValue* tensor) {
  auto* const info = get<OrtTensorTypeAndShapeInfo*>(api->GetTensorTypeAndShape, tensor);
  const auto* const values = static_cast<float*>(get<void*>(api->GetTensorMutableData, tensor));
  for (size_t i = 0; i < get<size_t>(api->GetTensorShapeElementCount, info); ++i) std::cout << values[i] << ' ';
  print("of rank", get<size_t>(api->GetDimensionsCount, info), "and kind", get<ONNXType>(api->GetValueType, tensor));
  api->ReleaseTensorTypeAndShapeInfo(info);
  api->ReleaseValue(tensor);
}

void print_inputs(const OrtSession* session) {
  for (size_t i = 0; i < get<size_t>(api->SessionGetInputCount, session); ++i) {
    char* const name = get<char*>(api->SessionGetInputName, session, i, allocator());
    auto* const type = get<OrtTypeInfo*>(api->SessionGetInputTypeInfo, session, i);
    const auto* const tensor = get<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, type);
    std::array<int64_t, 2> sizes{};
    std::array<const char*, 2> symbols{};
    ok(api->GetDimensions(tensor, sizes.data(), 2));
    ok(api->GetSymbolicDimensions(tensor, symbols.data(), 2));
    print(name, get<ONNXType>(api->GetOnnxTypeFromTypeInfo, type),
          get<ONNXTensorElementDataType>(api->GetTensorElementType, tensor), sizes[0], symbols[0], sizes[1],
          symbols[1]);
    api->ReleaseTypeInfo(type);
    ok(api->AllocatorFree(allocator(), name));
  }
}

// The output is read once its session and its inputs are gone, as a garbage collector may have it.
void run_and_release(OrtSession* session, const OrtRunOptions* options = nullptr) {
  print_inputs(session);
  std::vector<float> a{1, 2, 3, 4}, b{0.5, 10};
  const std::array inputs{tensor_over(a, {2, 2}), tensor_over(b, {1, 2})};
  const std::array names{"a", "b", "sum"};
  auto* const sum = get<OrtValue*>(api->Run, session, options, names.data(), inputs.data(), 2, &names[2], 1);
  for (OrtValue* input : inputs) api->ReleaseValue(input);
  api->ReleaseSession(session);
  print_and_release(sum);
}

std::string bytes_of(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// It copies the tables, and makes a delegate of each entry, which must not be null.
void c_sharp(OrtEnv* environment, OrtSessionOptions* options) {
  const OrtCompileApi compiling = *api->GetCompileApi();
  print(compiling.CompileModel != nullptr, api->GetTrainingApi(ORT_API_VERSION) == nullptr);
  ok(api->SetLanguageProjection(environment, ORT_PROJECTION_CSHARP));
  ok(api->DisableTelemetryEvents(environment));
  auto* const weights = get<OrtPrepackedWeightsContainer*>(api->CreatePrepackedWeightsContainer);
  auto* const session = get<OrtSession*>(api->CreateSessionWithPrepackedWeightsContainer, environment,
                                         ORT_TSTR("sum.onnx"), options, weights);
  print(get<size_t>(api->SessionGetOverridableInitializerCount, session));
  get<uint64_t>(api->SessionGetProfilingStartTimeNs, session);
  auto* const run_options = get<OrtRunOptions*>(api->CreateRunOptions);
  run_and_release(session, run_options);
  api->ReleaseRunOptions(run_options);
  api->ReleasePrepackedWeightsContainer(weights);

  // It both writes and reads a string through the buffer of a resized one.
  const int64_t one = 1;
  auto* const texts =
      get<OrtValue*>(api->CreateTensorAsOrtValue, allocator(), &one, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
  std::memcpy(get<char*>(api->GetResizedStringTensorElementBuffer, texts, 0, 5), "plume", 5);
  for (const size_t length : {5, 4})
    print(std::string(get<char*>(api->GetResizedStringTensorElementBuffer, texts, 0, length), length));
  api->ReleaseValue(texts);
}

void java(OrtEnv* environment, OrtSessionOptions* options) {
  ok(api->SetLanguageProjection(environment, ORT_PROJECTION_JAVA));
  char** providers = nullptr;
  const int count = get<int>(api->GetAvailableProviders, &providers);
  print(providers[count - 1]);
  ok(api->ReleaseAvailableProviders(providers, count));
  print(get<const char*>(api->MemoryInfoGetName, get<const OrtMemoryInfo*>(api->AllocatorGetInfo, allocator())));
  ok(api->SetSessionLogId(options, "java"));
  std::string model = bytes_of("sum.onnx");
  auto* const session = get<OrtSession*>(api->CreateSessionFromArray, environment, model.data(), model.size(), options);
  model.assign(model.size(), '\0');
  run_and_release(session);
}

void rust(OrtEnv* environment, OrtSessionOptions* options) {
  print(std::strncmp(OrtGetApiBase()->GetVersionString(), "1.", 2), std::strlen(api->GetBuildInfoString()) > 0);
  ok(api->SessionOptionsSetEpSelectionPolicy(options, OrtExecutionProviderDevicePolicy_PREFER_CPU));
  auto* const clone = get<OrtSessionOptions*>(api->CloneSessionOptions, options);
  auto* const session = get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("sum.onnx"), clone);
  api->ReleaseSessionOptions(clone);
  const int64_t length = 2;
  auto* const made =
      get<OrtValue*>(api->CreateTensorAsOrtValue, allocator(), &length, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  const auto* const memory = get<const OrtMemoryInfo*>(api->GetTensorMemoryInfo, made);
  OrtMemoryInfoDeviceType device{};
  api->MemoryInfoGetDeviceType(memory, &device);
  print(device, get<int>(api->MemoryInfoGetId, memory), get<int>(api->IsTensor, made), get<int>(api->HasValue, made));
  api->ReleaseValue(made);
  run_and_release(session);
}

void node(OrtEnv* environment, OrtSessionOptions* options) {
  ok(api->SetSessionExecutionMode(options, ORT_PARALLEL));
  ok(api->SetInterOpNumThreads(options, 2));
  ok(api->SetSessionGraphOptimizationLevel(options, ORT_ENABLE_EXTENDED));
  ok(api->EnableCpuMemArena(options));
  ok(api->EnableMemPattern(options));
  ok(api->SetSessionLogSeverityLevel(options, 4));
  run_and_release(get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("sum.onnx"), options));
}

// It gives each run the tensors to fill.
void go(OrtEnv* environment, OrtSessionOptions* options) {
  auto* const session = get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("sum.onnx"), options);
  std::vector<float> a{1, 2}, product(2);
  const std::array inputs{tensor_over(a, {1, 2}), tensor_over(a, {1, 2})};
  OrtValue* output = tensor_over(product, {1, 2});
  const std::array names{"a", "b", "product"};
  for (const float first : {3, 4}) {
    a[0] = first;
    ok(api->Run(session, nullptr, names.data(), inputs.data(), 2, &names[2], 1, &output));
    print(product[0], product[1]);
  }
  for (OrtValue* value : {inputs[0], inputs[1], output}) api->ReleaseValue(value);
  api->ReleaseSession(session);
}

void genai(OrtEnv* environment, OrtSessionOptions* options) {
  const char* const key = "max_mem";
  const size_t limit = 0;
  auto* const arena = get<OrtArenaCfg*>(api->CreateArenaCfgV2, &key, &limit, 1);
  auto* const memory = get<OrtMemoryInfo*>(api->CreateCpuMemoryInfo, OrtArenaAllocator, OrtMemTypeDefault);
  ok(api->CreateAndRegisterAllocator(environment, memory, arena));
  ok(api->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
  run_and_release(get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("sum.onnx"), options));
  ok(api->UnregisterAllocator(environment, memory));
  print(code_of(api->UnregisterAllocator(environment, memory)));
  api->ReleaseMemoryInfo(memory);
  api->ReleaseArenaCfg(arena);
}

// An item is a copy, and a binding knows the session's names.
void ownership(OrtEnv* environment, OrtSessionOptions* options) {
  std::vector<float> values{1, 2};
  OrtValue* const tensor = tensor_over(values, {1, 2});
  auto* const sequence = get<OrtValue*>(api->CreateValue, &tensor, 1, ONNX_TYPE_SEQUENCE);
  auto* const item = get<OrtValue*>(api->GetValue, sequence, 0, allocator());
  *static_cast<float*>(get<void*>(api->GetTensorMutableData, item)) = 9;
  print_and_release(get<OrtValue*>(api->GetValue, sequence, 0, allocator()));
  api->ReleaseValue(sequence);
  print_and_release(item);
  auto* const session = get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("sum.onnx"), options);
  auto* const binding = get<OrtIoBinding*>(api->CreateIoBinding, session);
  print(code_of(api->BindInput(binding, "absent", tensor)) != 0);
  api->ReleaseIoBinding(binding);
  api->ReleaseSession(session);
  OrtValue* map = nullptr;
  print(code_of(api->CreateValue(std::array{tensor, tensor}.data(), 2, ONNX_TYPE_MAP, &map)) != 0);
  print(code_of(api->AddSessionConfigEntry(options, "", "1")));
  api->ReleaseValue(tensor);
}

std::filesystem::path library;

void operators_and_weights(OrtEnv* environment, OrtSessionOptions* options) {
  print(code_of(api->RegisterCustomOpsLibrary_V2(options, ORT_TSTR("./absent.so"))));
  ok(api->RegisterCustomOpsLibrary_V2(options, library.c_str()));
  std::vector<float> x{1, 2}, weight{100};
  OrtValue* const input = tensor_over(x, {2});
  OrtValue* const offset = tensor_over(weight, {1});
  ok(api->AddInitializer(options, "offset", offset));
  print(code_of(api->AddInitializer(options, "offset", offset)));
  auto* const session = get<OrtSession*>(api->CreateSession, environment, ORT_TSTR("scale.onnx"), options);
  const std::array names{"x", "y"};
  print_and_release(get<OrtValue*>(api->Run, session, nullptr, names.data(), &input, 1, &names[1], 1));
  api->ReleaseSession(session);
  for (OrtValue* value : {input, offset}) api->ReleaseValue(value);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  library = arguments[1];
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  std::cerr << api->GetBuildInfoString() << '\n';
  for (const auto replay : {c_sharp, java, rust, node, go, genai, ownership, operators_and_weights}) {
    auto* const environment = get<OrtEnv*>(api->CreateEnv, ORT_LOGGING_LEVEL_FATAL, "replay");
    auto* const options = get<OrtSessionOptions*>(api->CreateSessionOptions);
    replay(environment, options);
    api->ReleaseSessionOptions(options);
    api->ReleaseEnv(environment);
    print("--");
  }
}

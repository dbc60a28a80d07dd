// A library of custom operators, written against ONNX Runtime's own headers.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <sstream>

namespace {

using Ort::Custom::Tensor;

/// Has an attribute with a default, and an optional input.
template <class T>
struct Scale {
  Scale(const OrtApi* /*api*/, const OrtKernelInfo* info) {
    try {
      factor = static_cast<T>(Ort::ConstKernelInfo(info).GetAttribute<int64_t>("factor"));
    } catch (const Ort::Exception&) {
      factor = 2;
    }
  }

  void Compute(const Tensor<T>& x, std::optional<const Tensor<T>*> offset, Tensor<T>& y) {
    T* const results = y.Allocate(x.Shape());
    for (int64_t i = 0; i < x.NumberOfElement(); ++i)
      results[i] = x.Data()[i] * factor + (offset ? (*offset)->Data()[0] : 0);
  }

  T factor;
};

/// The size of its output depends on the elements of its input.
Ort::Status words(const Tensor<std::string>& texts, Tensor<std::string>& result) {
  std::vector<std::string> found;
  for (const std::string& text : texts.Data()) {
    std::istringstream stream(text);
    for (std::string word; stream >> word;) found.push_back(word);
  }
  if (found.empty()) return {"there is no word", ORT_INVALID_ARGUMENT};
  result.SetStringOutput(found, {static_cast<int64_t>(found.size())});
  return Ort::Status(nullptr);
}

}  // namespace

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

extern "C" EXPORTED OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  static Ort::CustomOpDomain domain = [] {
    constexpr const char* kCpu = "CPUExecutionProvider";
    Ort::CustomOpDomain made("test.library");
    made.Add(Ort::Custom::CreateLiteCustomOp<Scale<float>>("Scale", kCpu));
    made.Add(Ort::Custom::CreateLiteCustomOp<Scale<int64_t>>("Scale", kCpu));
    made.Add(Ort::Custom::CreateLiteCustomOp("Words", kCpu, words));
    return made;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, domain);
}

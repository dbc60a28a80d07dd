#include "values.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>

#include "core/data_type.h"
#include "dlpack.h"
#include "gil.h"

namespace ferrule::python {
namespace {

namespace nb = nanobind;

/// How NumPy knows an element type: by its own number, or as a type of the package ml_dtypes.
struct NumpyType {
  DataType type;
  int number;
  const char* ml_dtypes_name = nullptr;
};

constexpr auto kNumpyTypes = std::to_array<NumpyType>({
    {DataType::kFloat32, NPY_FLOAT32},
    {DataType::kInt64, NPY_INT64},
    {DataType::kInt32, NPY_INT32},
    {DataType::kBool, NPY_BOOL},
    {DataType::kFloat64, NPY_FLOAT64},
    {DataType::kFloat16, NPY_FLOAT16},
    {DataType::kUInt8, NPY_UINT8},
    {DataType::kInt8, NPY_INT8},
    {DataType::kUInt16, NPY_UINT16},
    {DataType::kInt16, NPY_INT16},
    {DataType::kUInt32, NPY_UINT32},
    {DataType::kUInt64, NPY_UINT64},
    {DataType::kInt64, NPY_LONGLONG},
    {DataType::kUInt64, NPY_ULONGLONG},
    {DataType::kComplex64, NPY_COMPLEX64},
    {DataType::kComplex128, NPY_COMPLEX128},
    {DataType::kString, NPY_OBJECT},
    {DataType::kString, NPY_UNICODE},
    {DataType::kString, NPY_STRING},
    {DataType::kString, NPY_VSTRING},
    {DataType::kBFloat16, NPY_NOTYPE, "bfloat16"},
    {DataType::kFloat8E4M3FN, NPY_NOTYPE, "float8_e4m3fn"},
    {DataType::kFloat8E4M3FNUZ, NPY_NOTYPE, "float8_e4m3fnuz"},
    {DataType::kFloat8E5M2, NPY_NOTYPE, "float8_e5m2"},
    {DataType::kFloat8E5M2FNUZ, NPY_NOTYPE, "float8_e5m2fnuz"},
    {DataType::kFloat8E8M0, NPY_NOTYPE, "float8_e8m0fnu"},
    {DataType::kFloat4E2M1, NPY_NOTYPE, "float4_e2m1fn"},
    {DataType::kUInt4, NPY_NOTYPE, "uint4"},
    {DataType::kInt4, NPY_NOTYPE, "int4"},
    {DataType::kUInt2, NPY_NOTYPE, "uint2"},
    {DataType::kInt2, NPY_NOTYPE, "int2"},
    {DataType::kFloat6E2M3, NPY_NOTYPE, "float6_e2m3fn"},
    {DataType::kFloat6E3M2, NPY_NOTYPE, "float6_e3m2fn"},
});

/// Takes over the result of a call to Python's C interface, or throws the error that it has set.
nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

/// A new reference, which NumPy's constructors take over.
PyArray_Descr* new_dtype(DataType type) {
  const auto* const known = std::ranges::find(kNumpyTypes, type, &NumpyType::type);
  if (known == kNumpyTypes.end()) fail(ErrorCode::kInternal, "NumPy has no type for {}", type);
  if (known->ml_dtypes_name == nullptr) return PyArray_DescrFromType(known->number);
  const nb::object scalar_type = nb::module_::import_("ml_dtypes").attr(known->ml_dtypes_name);
  PyArray_Descr* dtype = nullptr;
  if (PyArray_DescrConverter(scalar_type.ptr(), &dtype) == 0) throw nb::python_error();
  return dtype;
}

DataType type_of(PyArray_Descr* dtype) {
  const auto* const builtin = std::ranges::find(kNumpyTypes, dtype->type_num, &NumpyType::number);
  if (builtin != kNumpyTypes.end()) return builtin->type;
  const std::string name = from_str(nb::handle(reinterpret_cast<PyObject*>(dtype)).attr("name"));
  for (const NumpyType& known : kNumpyTypes) {
    if (known.ml_dtypes_name && name == known.ml_dtypes_name) return known.type;
  }
  fail(ErrorCode::kInvalidArgument, "ONNX has no element type for NumPy's {}", name);
}

DataType type_of(nb::handle array) { return type_of(PyArray_DESCR(as_array(array))); }

Shape shape_of(nb::handle array) {
  const npy_intp* sizes = PyArray_DIMS(as_array(array));
  return {sizes, sizes + PyArray_NDIM(as_array(array))};
}

nb::object array_from(nb::handle object, PyArray_Descr* dtype, int flags) {
  return owned(PyArray_FromAny(object.ptr(), dtype, 0, 0, flags, nullptr));
}

nb::object converted_array(nb::handle object, DataType type) {
  if (type == DataType::kUndefined) return array_from(object, nullptr, 0);
  if (!is_integer(type) && type != DataType::kBool) return array_from(object, new_dtype(type), NPY_ARRAY_FORCECAST);
  nb::object natural = array_from(object, nullptr, 0);
  check(!PyArray_ISFLOAT(as_array(natural)) || PyArray_SIZE(as_array(natural)) == 0,
        "expected {}, but got floating-point numbers", type);
  const bool has_integers = PyArray_ISINTEGER(as_array(natural));
  if (has_integers && type_of(natural) == type) return natural;
  nb::object converted = array_from(object, new_dtype(type), NPY_ARRAY_FORCECAST);
  // NumPy refuses Python's integers where they do not fit, but wraps its own around.
  if (has_integers && is_integer(type)) {
    check(nb::cast<bool>(nb::module_::import_("numpy").attr("array_equal")(natural, converted)),
          "a number is out of the range of {}", type);
  }
  return converted;
}

// An array, or a tensor of another library, keeps its element type.
nb::object array_of(nb::handle object, DataType declared) {
  if (PyArray_Check(object.ptr())) return nb::borrow(object);
  if (!nb::hasattr(object, "__dlpack__")) return converted_array(object, declared);
  if (nb::hasattr(object, "__array__")) return array_from(object, nullptr, 0);  // It has more types than DLPack.
  return nb::module_::import_("ferrule._dlpack").attr("array_from_dlpack")(object);
}

// The bytes that a string holds itself. One with lone surrogates has none.
std::optional<std::string_view> utf8_in(nb::handle text) {
  Py_ssize_t size = 0;
  const char* const bytes = PyUnicode_Check(text.ptr()) ? PyUnicode_AsUTF8AndSize(text.ptr(), &size) : nullptr;
  if (bytes) return std::string_view(bytes, static_cast<size_t>(size));
  PyErr_Clear();
  return std::nullopt;
}

Tensor string_tensor(nb::handle array) {
  const nb::object objects = array_from(array, new_dtype(DataType::kString), NPY_ARRAY_CARRAY_RO);
  Tensor tensor = Tensor::empty(DataType::kString, shape_of(objects));
  const auto* elements = static_cast<PyObject* const*>(PyArray_DATA(as_array(objects)));
  const std::span<std::string_view> texts = tensor.mutable_values<std::string_view>();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (const std::optional<std::string_view> text = elements[i] ? utf8_in(elements[i]) : std::nullopt) {
      texts[i] = *text;
    } else {
      tensor.set_string(i, from_str(elements[i] ? elements[i] : Py_None));
    }
  }
  return tensor.clone();  // It copies all the text at once.
}

nb::object new_array(const Tensor& tensor, void* data) {
  static_assert(std::is_same_v<npy_intp, int64_t>);
  return owned(PyArray_NewFromDescr(&PyArray_Type, new_dtype(tensor.type()), tensor.rank(), tensor.shape().data(),
                                    nullptr, data, data ? NPY_ARRAY_CARRAY : 0, nullptr));
}

nb::object to_array(const Tensor& tensor) {
  auto shared = std::make_unique<Tensor>(tensor.to(Device()).contiguous());
  if (tensor.type() == DataType::kString) {
    nb::object array = new_array(tensor, nullptr);
    auto* element = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
    for (const std::string_view text : shared->values<std::string_view>()) {
      Py_XDECREF(std::exchange(*element++, to_str(text).release().ptr()));
    }
    return array;
  }
  nb::object array = new_array(tensor, shared->mutable_data());
  nb::capsule owner(shared.release(), [](void* pointer) noexcept { delete static_cast<Tensor*>(pointer); });
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::list to_list(const Tensor& tensor) { return nb::list(owned(PyArray_ToList(as_array(to_array(tensor))))); }

// The maps of a ZipMap share their keys, so those are converted and hashed once.
class DictMaker {
 public:
  nb::object operator()(const Value& map) {
    const Tensor& values = map.map_values();
    if (const Tensor& keys = map.map_keys(); keys.data() != last_keys_ || keys.size() != std::ssize(keys_)) {
      last_keys_ = keys.data();
      keys_ = to_list(keys);
      blank_ = nb::dict();
      for (const nb::handle key : keys_) blank_[key] = nb::none();
    }
    nb::object result = owned(PyDict_Copy(blank_.ptr()));
    const bool has_floats = values.type() == DataType::kFloat32 && values.is_contiguous();
    const float* const floats = has_floats ? values.values<float>().data() : nullptr;
    const nb::object others = has_floats ? nb::object() : to_list(values);
    for (int64_t i = 0; i < values.size(); ++i) {
      const nb::object value = has_floats ? nb::float_(floats[i]) : nb::borrow(PyList_GetItem(others.ptr(), i));
      if (PyDict_SetItem(result.ptr(), PyList_GetItem(keys_.ptr(), i), value.ptr()) != 0) throw nb::python_error();
    }
    return result;
  }

 private:
  const void* last_keys_ = nullptr;
  nb::list keys_;
  nb::dict blank_;
};

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

SharedObject share(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            const std::unique_ptr<nb::object> owner(held);
            if (!nb::is_alive()) return static_cast<void>(held->release());
            const GilHeld locked;
            held->reset();
          }};
}

Tensor writable_tensor(nb::handle array) {
  check(PyArray_Check(array.ptr()) && PyArray_ISCARRAY(as_array(array)) && type_of(array) != DataType::kString,
        "expected a writable, C-contiguous NumPy array of numbers, in the machine's byte order");
  return InputReader(/*lasting=*/true).read_tensor(array, DataType::kUndefined);
}

nb::object to_dtype(DataType type) {
  return type == DataType::kUndefined ? nb::none() : owned(reinterpret_cast<PyObject*>(new_dtype(type)));
}

DataType from_dtype(nb::handle dtype) {
  PyArray_Descr* converted = nullptr;
  if (PyArray_DescrConverter(dtype.ptr(), &converted) == 0) throw nb::python_error();
  const nb::object owner = owned(reinterpret_cast<PyObject*>(converted));
  return type_of(converted);
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

Shape from_sizes(nb::handle sizes) {
  Shape shape;
  for (const nb::handle size : sizes) {
    shape.push_back(size.is_none() ? Dimension::kDynamic : PyNumber_AsSsize_t(size.ptr(), PyExc_OverflowError));
    if (PyErr_Occurred()) throw nb::python_error();
  }
  return shape;
}

Value InputReader::read_input(nb::handle object, const ValueSpec& declared) {
  try {
    if (!PyArray_Check(object.ptr()) && is_on_cuda(object)) return tensor_on_gpu(object);
    return read(object, declared);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError) && !error.matches(PyExc_OverflowError))
      throw;
    fail(ErrorCode::kInvalidArgument, "input '{}': {}", declared.name, from_str(nb::str(error.value())));
  } catch (...) {
    rethrow_with_context(format_text("input '{}'", declared.name));
  }
}

NamedValues InputReader::read_feed(const nb::dict& feed, const std::vector<ValueSpec>& specs) {
  NamedValues inputs;
  for (const auto [key, object] : feed) {
    const std::string name = from_str(key);
    const auto declared = std::ranges::find(specs, name, &ValueSpec::name);
    inputs.emplace_back(name, read_input(object, declared == specs.end() ? ValueSpec{.name = name} : *declared));
  }
  return inputs;
}

Tensor InputReader::read_tensor(nb::handle object, DataType declared) {
  if (!PyArray_Check(object.ptr()) && is_on_cuda(object)) return from_cuda_dlpack(object).to(Device());
  nb::object array = array_of(object, declared);
  const DataType type = type_of(array);
  if (type == DataType::kString) return string_tensor(array);
  if (!PyArray_ISCARRAY_RO(as_array(array))) array = array_from(array, new_dtype(type), NPY_ARRAY_CARRAY_RO);
  // NumPy calls an empty array aligned wherever it points.
  if (PyArray_SIZE(as_array(array)) == 0) return Tensor::empty(type, shape_of(array));
  if (lasting_) return Tensor::borrow(type, shape_of(array), PyArray_DATA(as_array(array)), {}, share(array));
  arrays_.push_back(array);
  return Tensor::borrow(type, shape_of(array), PyArray_DATA(as_array(array)));
}

Value InputReader::read(nb::handle object, const ValueSpec& declared) {
  if (object.is_none()) return {};
  if (!PyArray_Check(object.ptr()) && nb::hasattr(object, "_ferrule_content"))
    return read(nb::object(object.attr("_ferrule_content")), declared);
  if (nb::isinstance<nb::dict>(object)) {
    return Value::map(read_tensor(owned(PyDict_Keys(object.ptr())), declared.key_type),
                      read_tensor(owned(PyDict_Values(object.ptr())), declared.type));
  }
  const bool wants_sequence = declared.kind == ValueKind::kSequence || declared.kind == ValueKind::kSequenceOfMaps;
  if (!wants_sequence || !(nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object))) {
    return read_tensor(object, declared.type);
  }
  const ValueSpec item_spec{.type = declared.type, .key_type = declared.key_type};
  std::vector<Value> items;
  for (const nb::handle item : object) items.push_back(read(item, item_spec));
  return Value::sequence(std::move(items));
}

nb::object to_python(const Value& value) {
  if (value.is_tensor()) return to_array(value.tensor());
  if (value.is_map()) return DictMaker()(value);
  if (value.is_none()) return nb::none();
  nb::list items;
  DictMaker to_dict;
  for (const Value& item : value.items()) items.append(item.is_map() ? to_dict(item) : to_python(item));
  return items;
}

nb::object to_str(std::string_view text) {
  return owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

std::string from_str(nb::handle text) {
  if (PyBytes_Check(text.ptr())) return {PyBytes_AsString(text.ptr()), static_cast<size_t>(PyBytes_Size(text.ptr()))};
  if (PyUnicode_Check(text.ptr()) == 0)
    fail(ErrorCode::kInvalidArgument, "expected a string, but got {}", nb::inst_name(text).c_str());
  if (const std::optional<std::string_view> bytes = utf8_in(text)) return std::string(*bytes);
  return from_str(owned(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
}

std::vector<std::string> names_from(nb::handle names, std::string_view argument) {
  std::vector<std::string> result;
  if (names.is_none()) return result;
  check(!nb::isinstance<nb::str>(names), "{} must be a list of names, and not one name", argument);
  for (const nb::handle name : names) result.push_back(from_str(name));
  return result;
}

}  // namespace ferrule::python

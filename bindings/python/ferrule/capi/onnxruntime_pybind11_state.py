"""onnxruntime's names for the exceptions, and for the classes that it defines natively."""

from ferrule import _errors, _io_binding, _logger, _options, _ort_value, _providers, _reports

Fail = RuntimeException = EngineError = EPFail = _errors.Error
InvalidArgument = _errors.InvalidArgumentError
InvalidGraph = InvalidProtobuf = NoModel = _errors.InvalidModelError
NoSuchFile = _errors.FileError
NotImplemented = _errors.UnsupportedError

ExecutionMode = _options.ExecutionMode
ExecutionOrder = _options.ExecutionOrder
GraphOptimizationLevel = _options.GraphOptimizationLevel
ModelMetadata = _reports.ModelMetadata
NodeArg = _reports.NodeArg
OrtDevice = _ort_value.OrtDevice
OrtValue = _ort_value.OrtValue
RunOptions = _options.RunOptions
SessionIOBinding = _io_binding.IOBinding
SessionOptions = _options.SessionOptions
get_available_providers = _providers.get_available_providers
get_device = _providers.get_device
set_default_logger_severity = _logger.set_default_logger_severity

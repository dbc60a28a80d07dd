require "./ferrule/lib_ferrule"
require "./ferrule/error"
require "./ferrule/tensor"
require "./ferrule/model_info"
require "./ferrule/inference_session"

# Runs ONNX models. Start with `InferenceSession`.
module Ferrule
  # The version of the library that is linked.
  def self.version : String
    String.new(LibFerrule.version)
  end
end

name: ferrule
version: 0.2.0
description: Runs ONNX models with the Ferrule inference engine
crystal: ">= 1.6.0"
license: MIT
libraries:
  libferrule: ">= 0.1.0"

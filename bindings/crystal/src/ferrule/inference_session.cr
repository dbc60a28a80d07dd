module Ferrule
  # A compiled model.
  #
  # ```
  # Ferrule::InferenceSession.open("mnist.onnx", threads: 2) do |session|
  #   scores = session.run({"Input3" => pixels})["Plus214_Output_0"].as(Ferrule::Tensor).to_a(Float32)
  # end
  # ```
  class InferenceSession
    getter inputs : Array(ValueInfo)
    getter outputs : Array(ValueInfo)
    # Further inputs, for which the model holds a default.
    getter overridable_initializers : Array(ValueInfo)
    getter metadata : Metadata

    @address : Atomic(UInt64)

    # Yields a new session, and releases it however the block ends.
    def self.open(model : String | Path | Bytes, **options, &)
      session = new(model, **options)
      begin
        yield session
      ensure
        session.release
      end
    end

    # Loads an ONNX model or an engine file, by its path or its bytes. The *options* are those of the C interface.
    def initialize(model : String | Path | Bytes, **options)
      handle = InferenceSession.load(model, options)
      @address = Atomic.new(handle.address)
      @inputs = InferenceSession.describe(handle, :input)
      @outputs = InferenceSession.describe(handle, :output)
      @overridable_initializers = InferenceSession.describe(handle, :overridable_initializer)
      @metadata = Metadata.new(LibFerrule.session_metadata(handle).value)
    end

    # Computes the *outputs* named, or all of them.
    #
    # *feed* has a flat array for each input, whose numbers are converted to the input's type. *shapes* is needed for
    # an input that has more than one dynamic size.
    def run(feed : Hash(String, _), outputs : Enumerable(String)? = nil, *, shapes = nil) : Hash(String, Value)
      names = outputs.try(&.to_a) || @outputs.map(&.name)
      tensors = [] of LibFerrule::Value
      results = Array.new(names.size, Pointer(Void).null.as(LibFerrule::Value))
      begin
        feed.each { |name, elements| add_input(tensors, name, elements, shapes.try(&.[name]?)) }
        Error.check LibFerrule.session_run(handle, feed.keys.map(&.to_unsafe), tensors, tensors.size,
          names.map(&.check_no_null_byte.to_unsafe), results, results.size, nil)
        named = Hash(String, Value).new
        names.zip(results) { |name, result| named[name] = Conversion.read(result) }
        named
      ensure
        (tensors + results).each { |value| LibFerrule.value_release(value) }
      end
    end

    # Frees the model now, and not when the session is collected. It may be called twice or never, but not during a
    # run on another thread.
    def release : Nil
      LibFerrule.session_release(Pointer(Void).new(@address.swap(0)).as(LibFerrule::Session))
    end

    def released? : Bool
      @address.get == 0
    end

    # :nodoc:
    def finalize
      release
    end

    private def handle : LibFerrule::Session
      raise Error.new("the session has been released") if released?
      Pointer(Void).new(@address.get).as(LibFerrule::Session)
    end

    private def add_input(tensors : Array(LibFerrule::Value), name : String, elements : Indexable, sizes) : Nil
      input = (@inputs + @overridable_initializers).find(&.name.== name)
      raise Error.new("the model has only #{@inputs.map(&.name)}") unless input
      shape = sizes.try(&.map(&.to_i64).to_a) || input.shape_for(elements.size)
      unless shape.reduce(1.0) { |count, size| count * size } == elements.size
        raise Error.new("#{elements.size} elements do not fill the shape #{shape}")
      end
      Error.check LibFerrule.tensor_create(input.type_number, shape, shape.size, out tensor)
      tensors << tensor
      Conversion.fill(tensor, elements)
    rescue error : Error
      raise Error.new("input '#{name}': #{error.message}", error.code)
    end

    protected def self.load(model : String | Path | Bytes, options : NamedTuple) : LibFerrule::Session
      Error.check LibFerrule.options_create(out settings)
      session = uninitialized LibFerrule::Session
      begin
        options.each { |key, value| Error.check LibFerrule.options_set(settings, key.to_s, value.to_s) }
        if model.is_a?(Bytes)
          Error.check LibFerrule.session_from_bytes(model, model.size, settings, pointerof(session))
        else
          Error.check LibFerrule.session_open(model.to_s.check_no_null_byte, settings, pointerof(session))
        end
      ensure
        LibFerrule.options_release(settings)
      end
      session
    end

    protected def self.describe(session : LibFerrule::Session, role : LibFerrule::Role) : Array(ValueInfo)
      Array.new(LibFerrule.session_count(session, role).to_i) do |index|
        ValueInfo.new(LibFerrule.session_spec(session, role, index).value)
      end
    end
  end
end

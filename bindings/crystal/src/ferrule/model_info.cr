module Ferrule
  # An input or output as the model declares it.
  struct ValueInfo
    getter name : String
    # As in "tensor(float)".
    getter type : String
    # A dynamic size is -1. Nil if not even the rank is declared.
    getter shape : Array(Int64)?
    protected getter type_number : Int32

    # :nodoc:
    def initialize(spec : LibFerrule::Spec)
      @name = String.new(spec.name)
      @type = String.new(spec.type_name)
      @type_number = spec.type
      @shape = spec.rank < 0 ? nil : Slice.new(spec.shape, spec.rank).to_a
    end

    # The shape that a flat array of *count* elements stands for.
    protected def shape_for(count : Int) : Array(Int64)
      declared = @shape || return [count.to_i64]
      raise Error.new("its shape is #{declared}, so give its sizes in `shapes`") if declared.count(&.< 0) > 1
      fixed = declared.reject(&.< 0).product(1_i64)
      declared.map { |size| size >= 0 ? size : count.to_i64 // {fixed, 1}.max }
    end
  end

  # What a model says about itself.
  struct Metadata
    {% begin %}
      {% texts = %w[producer_name producer_version domain description graph_name graph_description].map(&.id) %}
      {% for name in texts %}
        getter {{name}} : String
      {% end %}
      getter version : Int64
      getter custom : Hash(String, String)

      # :nodoc:
      def initialize(source : LibFerrule::Metadata)
        {% for name in texts %}
          @{{name}} = String.new(source.{{name}})
        {% end %}
        @version = source.version
        @custom = (0...source.custom_count).to_h { |i| {String.new(source.custom_keys[i]), String.new(source.custom_values[i])} }
      end
    {% end %}
  end
end
